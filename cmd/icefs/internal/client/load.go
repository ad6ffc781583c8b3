package client

import (
	"bufio"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"icefs/fusefs/loader"
)

// LoadOptions describe one run of `icefs load`.
type LoadOptions struct {
	// Request lacks NewTable and Partition, which come from Dir.
	loader.Request
	Dir string
	// Sources are paths of files and directories, or StandardInputPath.
	Sources []string
	// Format is that of the sources whose names do not give one.
	Format      string
	RejectsPath string
}

var (
	terminationSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP}
	errInterrupted     = errors.New("interrupted; nothing was loaded")
)

// Load sends the sources to the daemon, which commits all of them or none, and prints the result.
func Load(ctx context.Context, output io.Writer, options LoadOptions) error {
	dir, err := findLoadTarget(options.Dir, &options.Request)
	if err != nil {
		return err
	}
	sources, err := listSources(options)
	if err != nil {
		return err
	}
	connection, err := dir.openLoadConnection()
	if err != nil {
		return err
	}
	defer connection.file.Close()
	if err := connection.startLoad(options.Request); err != nil {
		return err
	}
	var rejects *rejectsFile
	if options.RejectsPath != "" && !options.IsDryRun {
		if rejects, err = openRejectsFile(options.RejectsPath); err != nil {
			return err
		}
		defer rejects.file.Close()
	}

	counter := &byteCounter{total: sumSourceSizes(sources)}
	hideProgress := showProgress(counter.getProgress)
	reply, err := connection.transferSources(ctx, sources, counter, rejects)
	hideProgress()
	if rejects != nil && reply.Status == loader.StatusFailed && !reply.MayHaveCommitted {
		err = errors.Join(err, rejects.removeNewRows())
	}
	_, printErr := io.WriteString(output, reply.Output)
	return errors.Join(err, printErr)
}

// loadConnection is the client's end of a loader.Session. Messages may be sent concurrently.
type loadConnection struct {
	file    *os.File
	decoder *gob.Decoder

	mu      sync.Mutex
	encoder *gob.Encoder
}

func newLoadConnection(file *os.File) *loadConnection {
	return &loadConnection{file: file, encoder: gob.NewEncoder(file), decoder: gob.NewDecoder(bufio.NewReader(replyReader{file}))}
}

// replyReader uses pread, since a read that waits would hold the lock of the file's offset, and so block each write.
type replyReader struct{ file *os.File }

func (r replyReader) Read(p []byte) (int, error) {
	for {
		switch n, err := syscall.Pread(int(r.file.Fd()), p, 0); {
		case err == syscall.EINTR:
		case err != nil:
			return 0, err
		case n == 0:
			return 0, io.EOF
		default:
			return n, nil
		}
	}
}

// sendMessage writes message, followed by data.
func (c *loadConnection) sendMessage(message loader.Message, data []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.encoder.Encode(message)
	if err == nil && len(data) > 0 {
		_, err = c.file.Write(data)
	}
	return err
}

// sendCommand ignores errors: a write fails only once the load has ended, and the last reply says why.
func (c *loadConnection) sendCommand(command loader.Command) {
	_ = c.sendMessage(loader.Message{Command: command}, nil)
}

// Write sends the next bytes of the current source.
func (c *loadConnection) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	return len(p), c.sendMessage(loader.Message{Command: loader.CommandData, DataSize: int64(len(p))}, p)
}

// receiveReply also returns the error of a loader.StatusFailed.
func (c *loadConnection) receiveReply() (reply loader.Reply, err error) {
	if err := c.decoder.Decode(&reply); err != nil {
		return loader.Reply{}, fmt.Errorf("lost the connection to the daemon, so see .meta/loads.csv for whether the load was committed: %w", err)
	}
	if reply.Status == loader.StatusFailed {
		return reply, errors.New(reply.Error)
	}
	return reply, nil
}

func (c *loadConnection) startLoad(request loader.Request) error {
	if err := c.sendMessage(loader.Message{Command: loader.CommandStart, Request: &request}, nil); err != nil {
		return err
	}
	_, err := c.receiveReply()
	return err
}

// transferSources returns the last reply. A signal cancels the load, and a second one ends the process.
func (c *loadConnection) transferSources(
	ctx context.Context, sources []source, counter *byteCounter, rejects *rejectsFile,
) (loader.Reply, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	signalCtx, restoreSignals := signal.NotifyContext(context.Background(), terminationSignals...)
	defer restoreSignals()
	defer context.AfterFunc(signalCtx, func() {
		restoreSignals()
		cancel(errInterrupted)
	})()
	defer context.AfterFunc(ctx, func() { c.sendCommand(loader.CommandCancel) })()
	// A source may block for ever, so nothing waits for this goroutine.
	go func() {
		if err := c.sendSources(sources, counter); err != nil {
			cancel(err)
		}
	}()

	var rejectsErr error
	for {
		switch reply, err := c.receiveReply(); {
		case reply.IsCancelled && context.Cause(ctx) != nil:
			return reply, context.Cause(ctx)
		case err != nil || reply.Status == loader.StatusSucceeded:
			return reply, err
		case reply.Status == loader.StatusRejects && rejectsErr == nil:
			rejectsErr = rejects.appendRecords(reply.Rejects)
		case reply.Status == loader.StatusSaveRejects:
			answer := loader.CommandContinue
			if rejectsErr = errors.Join(rejectsErr, rejects.syncRecords()); rejectsErr != nil {
				answer = loader.CommandAbort
				cancel(fmt.Errorf("cannot save the invalid rows, so nothing was loaded: %w", rejectsErr))
			}
			c.sendCommand(answer)
		}
	}
}

// sendSources ends with loader.CommandCommit, unless it returns an error.
func (c *loadConnection) sendSources(sources []source, counter *byteCounter) error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, terminationSignals...)
	var err error
	for i := 0; i < len(sources) && err == nil; i++ {
		err = c.sendSource(sources[i], counter)
	}
	// Ctrl-C also kills the writer of a pipe, which then looks complete. Stop waits for the delivery of that signal.
	if signal.Stop(signals); len(signals) > 0 {
		return errInterrupted
	}
	if err == nil {
		c.sendCommand(loader.CommandCommit)
	}
	return err
}

func (c *loadConnection) sendSource(s source, counter *byteCounter) error {
	file, err := s.openFile()
	if err != nil {
		return err
	}
	defer file.Close()
	// The load record gets the source's mtime, so that a later rsync skips the file.
	info, err := file.Stat()
	if err != nil {
		return err
	}
	s.ModTime = info.ModTime()
	if err := c.sendMessage(loader.Message{Command: loader.CommandSource, Source: &s.Source}, nil); err != nil {
		return err
	}
	return errors.Join(counter.copyAll(c, file))
}
