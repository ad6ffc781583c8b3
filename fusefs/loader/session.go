package loader

import (
	"bufio"
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"

	"icefs/fusefs/activity"
	"icefs/fusefs/caller"
	"icefs/fusefs/ingest"
	"icefs/tableformat/base/errkind"
)

// Service runs the loads of one mount.
type Service struct {
	spoolDir string
	activity *activity.Recorder

	ctx      context.Context
	cancel   context.CancelFunc
	sessions sync.WaitGroup
}

// NewService removes the spooled files that a crash has left in stateDir.
func NewService(stateDir string, recorder *activity.Recorder) (*Service, error) {
	s := &Service{spoolDir: filepath.Join(stateDir, "load-spool"), activity: recorder}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s, os.RemoveAll(s.spoolDir)
}

// Close cancels the loads, and waits until they have removed their files.
func (s *Service) Close() {
	s.cancel()
	s.sessions.Wait()
}

// TargetResolver returns the directory of the open file or, given a name, that of a table in it.
type TargetResolver func(ctx context.Context, tableName string) (ingest.Target, error)

// Session is the open file of one load. It ignores offsets, since each direction is a stream.
type Session struct {
	input   *io.PipeWriter
	replies chan []byte
	cancel  context.CancelFunc

	readMu sync.Mutex
	unread []byte
}

// StartSession serves the process of ctx. path is that of the directory, for the log.
func (s *Service) StartSession(ctx context.Context, path string, resolveTarget TargetResolver) *Session {
	reader, writer := io.Pipe()
	session := &Session{input: writer, replies: make(chan []byte)}
	ctx, session.cancel = context.WithCancel(caller.WithProcess(s.ctx, caller.GetProcess(ctx)))
	context.AfterFunc(ctx, func() { reader.Close() })
	c := &connection{ctx: ctx, input: bufio.NewReader(reader), replies: session.replies}
	c.decoder, c.encoder = gob.NewDecoder(c.input), gob.NewEncoder(&c.encoded)
	s.sessions.Go(func() {
		defer close(session.replies)
		l := &load{service: s, connection: c, path: path}
		reply := l.serveRequest(ctx, resolveTarget)
		reader.Close() // A write that is in progress must not wait for ever.
		_ = c.sendReply(reply)
	})
	return session
}

var errSessionEnded = activity.SuppressLog(errkind.NotPermitted.Errorf("the load has ended: read its last reply"))

func (s *Session) WriteAt(_ context.Context, p []byte, _ int64) error {
	if _, err := s.input.Write(p); err != nil {
		return errSessionEnded
	}
	return nil
}

// ReadAt waits for a reply, and returns no more than the rest of it.
func (s *Session) ReadAt(ctx context.Context, p []byte, _ int64) (int, error) {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	if len(s.unread) == 0 {
		select {
		case s.unread = <-s.replies:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

func (s *Session) Sync() error                  { return nil }
func (s *Session) NeedsFinish() bool            { return false }
func (s *Session) Finish(context.Context) error { return nil }

// Close cancels the load, unless it has ended.
func (s *Session) Close() error {
	s.cancel()
	return nil
}

// connection is the daemon's end of a Session. One goroutine at a time may receive, and one may send.
type connection struct {
	// ctx ends when the file is closed.
	ctx     context.Context
	input   *bufio.Reader
	decoder *gob.Decoder
	replies chan<- []byte
	encoder *gob.Encoder
	encoded bytes.Buffer
}

var errCancelled = errors.New("the client was interrupted, so nothing was loaded")

func (c *connection) receiveMessage() (message Message, err error) {
	if err := c.decoder.Decode(&message); errors.Is(err, io.ErrClosedPipe) {
		return message, errCancelled
	} else if err != nil {
		return message, errUnexpectedMessage
	}
	return message, nil
}

func (c *connection) sendReply(reply Reply) error {
	c.encoded.Reset()
	if err := c.encoder.Encode(reply); err != nil {
		return err
	}
	select {
	case c.replies <- bytes.Clone(c.encoded.Bytes()):
		return nil
	case <-c.ctx.Done():
		return errCancelled
	}
}
