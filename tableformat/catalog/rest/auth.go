package rest

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"icefs/tableformat/awsconfig"
	"icefs/tableformat/base/ctxmutex"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
)

// tokenProvider provides the bearer token: a static one, or one that OAuth2's client credentials grant renews.
type tokenProvider struct {
	config clientcredentials.Config

	mu      ctxmutex.Mutex // guards the fields below, and is held during a token request
	token   string
	renewAt time.Time // zero if the token has no known expiry
}

func newTokenProvider(props map[string]string) *tokenProvider {
	config := clientcredentials.Config{
		ClientSecret:   props["credential"],
		TokenURL:       cmp.Or(props["oauth2-server-uri"], props["uri"]+"/v1/oauth/tokens"),
		Scopes:         []string{cmp.Or(props["scope"], "catalog")},
		EndpointParams: url.Values{},
		AuthStyle:      oauth2.AuthStyleInParams, // as in Java; the default sends each failed request twice
	}
	if id, secret, ok := strings.Cut(config.ClientSecret, ":"); ok {
		config.ClientID, config.ClientSecret = id, secret
	}
	for _, name := range []string{"audience", "resource"} {
		if props[name] != "" {
			config.EndpointParams.Set(name, props[name])
		}
	}
	return &tokenProvider{config: config, token: props["token"]}
}

func (o *tokenProvider) isRenewable() bool { return o.config.ClientSecret != "" }

// getToken returns a token other than rejectedToken if it can get one, or "" if none is configured.
// The library's TokenSource is not used: it binds one context and cannot discard a rejected token.
func (o *tokenProvider) getToken(ctx context.Context, c *client, rejectedToken string) (string, error) {
	if err := o.mu.Lock(ctx); err != nil {
		return "", err
	}
	defer o.mu.Unlock()
	isValid := o.token != "" && o.token != rejectedToken && (o.renewAt.IsZero() || time.Now().Before(o.renewAt))
	if isValid || !o.isRenewable() {
		return o.token, nil
	}
	transport := &tokenTransport{client: c}
	token, err := o.config.Token(context.WithValue(ctx, oauth2.HTTPClient, &http.Client{Transport: transport}))
	// %v drops the cause's status and kind, which would be mistaken for the catalog's response to the caller's request.
	switch {
	case retry.IsTransient(transport.err):
		return "", retry.MarkTransient(fmt.Errorf("cannot get an OAuth2 token: %v", transport.err))
	case transport.err != nil:
		return "", errkind.AccessDenied.Errorf("cannot get an OAuth2 token: %v", transport.err)
	case err != nil: // The library's message can quote the URL and the response, with their secrets.
		return "", errors.New("cannot get an OAuth2 token: no access_token was received; check the property oauth2-server-uri")
	}
	o.token, o.renewAt = token.AccessToken, time.Time{}
	if token.Expiry.After(time.Now()) {
		o.renewAt = getRenewalTime(token.Expiry)
	}
	return o.token, nil
}

// tokenTransport sends a token request through client, which classifies errors and masks secrets in them.
type tokenTransport struct {
	client *client
	err    error
}

func (t *tokenTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	body, _ := io.ReadAll(r.Body) // It is in memory.
	if body, t.err = t.client.roundTrip(r.Context(), request{r.Method, r.URL.String(), body}, r.Header.Clone(), nil); t.err != nil {
		return nil, t.err
	}
	// Content-Type is omitted, because the library would parse JSON that is labelled text/plain as a form.
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(body))}, nil
}

const renewalMargin = 5 * time.Minute

// getRenewalTime returns when to replace a credential that expires at expiry.
func getRenewalTime(expiry time.Time) time.Time {
	return expiry.Add(-min(renewalMargin, time.Until(expiry)/2))
}

// sigV4Signer adds AWS Signature Version 4, which Glue, S3 Tables and API Gateway require.
type sigV4Signer struct {
	config          aws.Config
	service, region string
}

func newSigV4Signer(ctx context.Context, props map[string]string) (*sigV4Signer, error) {
	if !strings.EqualFold(props["rest.sigv4-enabled"], "true") && !strings.EqualFold(props["rest.auth.type"], "sigv4") {
		return nil, nil
	}
	config, err := awsconfig.Load(ctx, props, "rest.")
	return &sigV4Signer{
		config:  config,
		service: cmp.Or(props["rest.signing-name"], "execute-api"),
		region:  cmp.Or(props["rest.signing-region"], config.Region),
	}, err
}

func (s *sigV4Signer) signRequest(ctx context.Context, r *http.Request, body []byte) error {
	credentials, err := awsconfig.GetCredentials(ctx, s.config)
	if err != nil {
		return err
	}
	// The signature uses the Authorization header. Java moves a bearer token to the same header.
	if bearer := r.Header.Get("Authorization"); bearer != "" {
		r.Header.Set("Original-Authorization", bearer)
	}
	sum := sha256.Sum256(body)
	digest := hex.EncodeToString(sum[:])
	r.Header.Set("X-Amz-Content-Sha256", digest)
	return v4.NewSigner().SignHTTP(ctx, credentials, r, digest, s.service, s.region, time.Now())
}
