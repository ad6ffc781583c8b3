package hdfs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"slices"
	"time"

	"github.com/colinmarc/hdfs/v2"

	"icefs/tableformat/base/retry"
)

const (
	maxIdleSessions = 16
	// idleTimeout is short because every client renews its lease once a second.
	idleTimeout = 30 * time.Second
	// dialTimeout leaves time to try another NameNode or DataNode within one attempt.
	dialTimeout = 4 * time.Second
)

// session is a client that one goroutine uses at a time. The library serializes a client's calls and takes no context, so a
// call is interrupted by closing its sockets.
type session struct {
	client *hdfs.Client
	// Cancelling ctx closes every socket of the session.
	ctx    context.Context
	cancel context.CancelFunc
}

func (s *session) dial(_ context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(s.ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &sessionConn{Conn: conn, stopCloseOnCancel: context.AfterFunc(s.ctx, func() { conn.Close() })}, nil
}

type sessionConn struct {
	net.Conn
	stopCloseOnCancel func() bool
}

func (s *sessionConn) Close() error {
	s.stopCloseOnCancel()
	return s.Conn.Close()
}

func (s *session) Close() {
	s.cancel()
	if s.client != nil {
		s.client.Close()
	}
}

// withClient runs call with a pooled or new session, and classifies its error.
func (c *cluster) withClient(ctx context.Context, call func(*hdfs.Client) error) error {
	s, serverIndex := c.pool.Take()
	if s == nil {
		s = &session{}
		s.ctx, s.cancel = context.WithCancel(context.Background())
	}
	stop := context.AfterFunc(ctx, s.cancel)
	isReusable := false
	defer func() {
		if stop() && isReusable {
			c.pool.Put(s)
		} else {
			s.Close()
		}
	}()
	var err error
	if s.client == nil {
		err = c.connect(s, serverIndex)
	}
	if err == nil {
		err = call(s.client)
	}
	if err == nil {
		c.hasSucceeded.Store(true)
		isReusable = true
		return nil
	}
	err = classifyError(err)
	// After other failures a file may be half written, with a lease that the client would go on renewing.
	isReusable = errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrExist)
	// A timeout indicates a NameNode failure, and the caller's cancellation does not.
	if retry.IsTransient(err) && (ctx.Err() == nil || retry.IsTimedOut(ctx)) {
		c.pool.FailOver(serverIndex)
		// An unconfigured name service fails as an unknown host, and a NameNode that requires Kerberos closes the
		// connection.
		if !c.hasSucceeded.Load() && c.options.KerberosClient == nil {
			return fmt.Errorf("%w (an HA name service or Kerberos must be configured in HADOOP_CONF_DIR)", err)
		}
	}
	return err
}

func (c *cluster) connect(s *session, serverIndex int) (err error) {
	options := c.options
	serverIndex %= len(options.Addresses)
	options.Addresses = slices.Concat(options.Addresses[serverIndex:], options.Addresses[:serverIndex])
	options.NamenodeDialFunc, options.DatanodeDialFunc = s.dial, s.dial
	if options.KerberosClient != nil {
		if options.KerberosClient, err = c.login.GetClient(); err != nil {
			return err
		}
	}
	s.client, err = hdfs.NewClient(options)
	return err
}
