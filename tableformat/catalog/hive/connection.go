package hive

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/apache/thrift/lib/go/thrift"
	hms "github.com/beltran/gohive/hive_metastore"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/storage/connpool"
)

const (
	maxIdleConnections = 8
	// dialTimeout leaves time to try another metastore within one attempt.
	dialTimeout = 4 * time.Second
)

// thriftClient is not safe for concurrent use.
type thriftClient = hms.ThriftHiveMetastoreClient

type connection struct {
	socket net.Conn
	client *thriftClient
}

func (c *connection) Close() { c.socket.Close() }

// clientPool connects to any one of several equivalent metastores.
type clientPool struct {
	connpool.Pool[*connection]
	addresses []string
	user      string
	sasl      *saslAuthenticator // nil for a metastore without Kerberos
}

func newClientPool(user string, addresses ...string) *clientPool {
	return &clientPool{MaxIdleCount: maxIdleConnections, addresses: addresses, user: user}
}

// withClient runs call with a pooled or new connection. It returns the metastore's exceptions unchanged.
func (p *clientPool) withClient(ctx context.Context, call func(*thriftClient) error) error {
	c, serverIndex := p.Take()
	var err error
	if c == nil {
		if c, err = p.connectToAny(ctx, serverIndex); err != nil {
			p.FailOver(serverIndex)
			return err
		}
	}
	stop := context.AfterFunc(ctx, c.Close)
	err = call(c.client)
	if hasResponse := err == nil || isServerException(err); stop() && hasResponse {
		p.Put(c)
	} else {
		c.Close()
		if !hasResponse {
			p.FailOver(serverIndex)
			return retry.MarkTransient(fmt.Errorf("the connection failed: %v", err))
		}
	}
	retry.ResetIdleTimeout(ctx)
	return err
}

// callForResult is withClient for a Thrift method with a result.
func callForResult[T any](ctx context.Context, p *clientPool, call func(*thriftClient) (T, error)) (result T, err error) {
	err = p.withClient(ctx, func(c *thriftClient) (err error) {
		result, err = call(c)
		return err
	})
	return result, err
}

// isServerException distinguishes an exception that the metastore threw from a transport failure.
func isServerException(err error) bool {
	var exception thrift.TException
	return errors.As(err, &exception) &&
		(exception.TExceptionType() == thrift.TExceptionTypeCompiled || exception.TExceptionType() == thrift.TExceptionTypeApplication)
}

func isExceptionType[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// translateException reduces a metastore exception to the first line of its message, with an errkind if one applies.
func translateException(err error) error {
	exception, ok := err.(interface{ GetMessage() string })
	if !ok {
		return err
	}
	message, _, _ := strings.Cut(exception.GetMessage(), "\n")
	switch {
	case strings.Contains(message, "AccessControlException"), strings.Contains(message, "Permission denied"):
		return errkind.AccessDenied.Errorf("%s", message)
	case isExceptionType[*hms.InvalidObjectException](err), isExceptionType[*hms.InvalidOperationException](err):
		return errkind.Invalid.Errorf("the metastore rejected the request: %s", message)
	}
	return errors.New(message)
}

func (p *clientPool) connectToAny(ctx context.Context, serverIndex int) (c *connection, err error) {
	for i := range p.addresses {
		if c, err = p.connect(ctx, p.addresses[(serverIndex+i)%len(p.addresses)]); !retry.IsTransient(err) {
			break
		}
	}
	return c, err
}

func (p *clientPool) connect(ctx context.Context, address string) (*connection, error) {
	socket, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, retry.MarkTransient(errors.New(err.Error()))
	}
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	config := &thrift.TConfiguration{MaxFrameSize: thrift.DEFAULT_MAX_MESSAGE_SIZE, TBinaryStrictRead: new(true)}
	var transport thrift.TTransport = thrift.NewStreamTransportRW(socket)
	if p.sasl != nil {
		if err := p.sasl.authenticate(socket, address); err != nil {
			socket.Close()
			return nil, err
		}
		transport = thrift.NewTFramedTransportConf(transport, config)
	}
	protocol := thrift.NewTBinaryProtocolConf(transport, config)
	c := &connection{socket: socket, client: hms.NewThriftHiveMetastoreClient(thrift.NewTStandardClient(protocol, protocol))}
	if err := p.setUGI(ctx, c.client); err != nil {
		socket.Close()
		return nil, retry.MarkTransient(fmt.Errorf("%s does not answer as a metastore does (%v); if it requires Kerberos, set the property %s",
			address, err, principalProperty))
	}
	return c, nil
}

// setUGI makes the metastore create directories as p.user. A metastore that rejects the call is still usable.
func (p *clientPool) setUGI(ctx context.Context, c *thriftClient) error {
	if p.sasl != nil {
		return nil
	}
	if _, err := c.SetUgi(ctx, p.user, nil); !isServerException(err) {
		return err
	}
	return nil
}
