package rest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/redact"
	"icefs/tableformat/base/retry"
)

const (
	maxResponseBytes = 1 << 30
	maxMessageBytes  = 500
	// statusTokenExpired is the REST specification's status for an expired token.
	statusTokenExpired = 419
)

// client makes single requests to a catalog.
type client struct {
	http   *http.Client
	props  map[string]string
	tokens *tokenProvider
	signer *sigV4Signer // nil without SigV4
}

func newClient(ctx context.Context, props map[string]string) (_ *client, err error) {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConnsPerHost = 16
	c := &client{props: props, http: &http.Client{
		Transport: transport,
		// Following a redirect would turn a commit into a GET, whose success would be mistaken for the commit's.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	c.tokens = newTokenProvider(props)
	c.signer, err = newSigV4Signer(ctx, props)
	return c, err
}

type request struct {
	method, url string
	body        []byte
}

// httpError is a response with a status of 300 or above.
type httpError struct {
	status  int
	message string
}

func (r *httpError) Error() string {
	return fmt.Sprintf("the catalog returned HTTP %d: %s", r.status, r.message)
}

func getStatus(err error) int {
	if r, ok := errors.AsType[*httpError](err); ok {
		return r.status
	}
	return 0
}

// errNoResponse marks a request that may have reached the server.
var errNoResponse = errors.New("no reply")

// mayBeApplied reports whether the server may have applied a request that failed with err.
func mayBeApplied(err error) bool {
	return errors.Is(err, errNoResponse) || getStatus(err) >= 500 && getStatus(err) != http.StatusNotImplemented ||
		getStatus(err) == http.StatusRequestTimeout
}

// sendRequest authenticates and sends r. If the server rejects the token, it repeats r once with a new one.
func (c *client) sendRequest(ctx context.Context, r request) ([]byte, error) {
	rejectedToken := ""
	for {
		token, err := c.tokens.getToken(ctx, c, rejectedToken)
		if err != nil {
			return nil, err
		}
		header := http.Header{"Content-Type": {"application/json"}, "X-Iceberg-Access-Delegation": {"vended-credentials"}}
		if token != "" {
			header.Set("Authorization", "Bearer "+token)
		}
		for name, value := range c.props {
			if name, ok := strings.CutPrefix(name, "header."); ok {
				header.Set(name, value)
			}
		}
		responseBody, err := c.roundTrip(ctx, r, header, c.signer)
		if status := getStatus(err); status != http.StatusUnauthorized && status != statusTokenExpired || rejectedToken != "" || !c.tokens.isRenewable() {
			return responseBody, err
		}
		rejectedToken = token
	}
}

func (c *client) roundTrip(ctx context.Context, r request, header http.Header, signer *sigV4Signer) ([]byte, error) {
	var hasConnected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { hasConnected.Store(true) }}
	httpRequest, err := http.NewRequestWithContext(httptrace.WithClientTrace(ctx, trace), r.method, r.url, bytes.NewReader(r.body))
	if err != nil {
		return nil, errkind.Invalid.Errorf("%q is not a URL", redact.URIs(r.url))
	}
	httpRequest.Header = header
	header.Set("Accept", "application/json")
	header.Set("User-Agent", "icefs")
	if signer != nil {
		if err := signer.signRequest(ctx, httpRequest, r.body); err != nil {
			return nil, err
		}
	}
	httpResponse, err := c.http.Do(httpRequest)
	if err != nil {
		return nil, classifyTransportError(err, hasConnected.Load())
	}
	defer httpResponse.Body.Close()
	var body bytes.Buffer
	if _, err := io.Copy(retry.NewKeepAliveWriter(ctx, &body), io.LimitReader(httpResponse.Body, maxResponseBytes)); err != nil {
		return nil, classifyTransportError(err, hasConnected.Load())
	}
	if httpResponse.StatusCode >= 300 {
		return nil, c.newStatusError(httpResponse.StatusCode, body.Bytes(), header)
	}
	return body.Bytes(), nil
}

// classifyTransportError marks err with errNoResponse unless the dial, the proxy or the TLS handshake failed.
func classifyTransportError(err error, hasConnected bool) error {
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err
	}
	if !hasConnected {
		return retry.MarkTransient(errors.New(err.Error()))
	}
	return retry.MarkTransient(fmt.Errorf("%w: %v", errNoResponse, err))
}

func (c *client) newStatusError(status int, body []byte, requestHeader http.Header) error {
	var errorResponse struct {
		Error struct{ Message string }
	}
	message := string(body)
	if json.Unmarshal(body, &errorResponse) == nil && errorResponse.Error.Message != "" {
		message = errorResponse.Error.Message
	}
	message = strings.Join(strings.Fields(c.redactSecrets(message, requestHeader)), " ")
	if message == "" {
		message = http.StatusText(status)
	}
	err := &httpError{status: status, message: strings.ToValidUTF8(message[:min(len(message), maxMessageBytes)], "")}
	switch {
	case status == http.StatusUnauthorized, status == http.StatusForbidden, status == statusTokenExpired:
		return errkind.AccessDenied.Errorf("%w", err)
	case status == http.StatusNotFound:
		return errkind.NotFound.Errorf("%w", err)
	case status == http.StatusBadRequest, status == http.StatusUnprocessableEntity:
		return errkind.Invalid.Errorf("%w", err)
	case status == http.StatusMethodNotAllowed, status == http.StatusNotAcceptable, status == http.StatusNotImplemented:
		return errkind.Unsupported.Errorf("%w", err)
	case status == http.StatusRequestTimeout, status == http.StatusTooManyRequests, status >= 500:
		return retry.MarkTransient(err)
	}
	return err
}

// redactSecrets masks the client's secrets in a server's message: some servers quote the credential that they reject.
func (c *client) redactSecrets(message string, requestHeader http.Header) string {
	secrets := []string{c.tokens.config.ClientSecret, url.QueryEscape(c.tokens.config.ClientSecret)}
	for name, value := range c.props {
		if redact.IsSecretKey(name) {
			secrets = append(secrets, value)
		}
	}
	for name, values := range requestHeader {
		if redact.IsSecretKey(name) {
			secrets = append(secrets, strings.TrimPrefix(values[0], "Bearer "))
		}
	}
	for _, value := range secrets {
		if value != "" {
			message = strings.ReplaceAll(message, value, redact.Mask)
		}
	}
	return message
}

func decodeResponse[T any](body []byte) (result T, err error) {
	if json.Unmarshal(body, &result) != nil {
		// The parser's message could quote a credential in the reply.
		err = errors.New("the server's response is not valid JSON of an Iceberg REST catalog")
	}
	return result, err
}
