package loader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"icefs/control"
	"icefs/fusefs/ingest"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/input"
)

const (
	spoolFileMode = 0o600
	// transferSize is the kernel's limit for one write.
	transferSize = 1 << 20
)

var errUnexpectedMessage = errkind.Invalid.Errorf("the client sent an unexpected message: use the icefs command of the daemon's version")

// load serves one Request.
type load struct {
	service *Service
	*connection
	// path is that of the target, once that is known.
	path string

	request  Request
	target   ingest.Target
	options  ingest.CommitOptions
	spoolDir string
	rejects  *ingest.RejectLog
	files    []*ingest.InputFile
	// spool is the open content of the last of files.
	spool *os.File

	// converters run one after the other: each waits until lastConverted, the channel of the one before, is closed.
	converters    sync.WaitGroup
	lastConverted chan struct{}
	// answers has the commands that answer StatusSaveRejects.
	answers        chan Command
	hasSentRejects bool
}

// serveRequest returns the last reply, after it has removed every file that is not committed.
func (l *load) serveRequest(ctx context.Context, resolveTarget TargetResolver) Reply {
	ctx, cancel := context.WithCancelCause(ctx)
	output, err := func() (output string, err error) {
		defer errkind.Recover(&err)
		if err := l.acceptRequest(ctx, resolveTarget); err != nil {
			return "", err
		}
		defer l.target.Ingester.BeginLoad()()
		if err := l.sendReply(Reply{Status: StatusAccepted}); err != nil {
			return "", err
		}
		if err := l.receiveSources(ctx); err != nil {
			return "", err
		}
		go l.receiveCommands(cancel)
		return l.commitFiles(ctx)
	}()
	isUnknown := errors.Is(err, errkind.CommitStateUnknown)
	isCancelled := !isUnknown && (errors.Is(err, errCancelled) || ctx.Err() != nil)
	cancel(errCancelled)
	l.removeFiles()
	if err == nil {
		return Reply{Status: StatusSucceeded, Output: output}
	}
	if isCancelled {
		err = errCancelled
	}
	if !l.request.IsDryRun {
		l.service.activity.ReportFailure(ctx, "load", l.path, err)
	}
	return Reply{Status: StatusFailed, Output: output, Error: err.Error(), IsCancelled: isCancelled, MayHaveCommitted: isUnknown}
}

// acceptRequest makes the checks that need no source, so that a mistake costs no long copy and consumes no input.
func (l *load) acceptRequest(ctx context.Context, resolveTarget TargetResolver) error {
	message, err := l.receiveMessage()
	switch {
	case err != nil:
		return err
	case message.Request == nil:
		return errUnexpectedMessage
	}
	l.request = *message.Request
	if l.target, err = resolveTarget(ctx, l.request.NewTable); err != nil {
		return err
	}
	l.target.Partition = slices.Concat(l.target.Partition, l.request.Partition)
	l.target.Mode = cmp.Or(l.request.Mode, l.target.Mode)
	l.path = l.target.Path()
	if l.options, err = l.request.buildCommitOptions(); err != nil {
		return err
	}
	if err := ingest.CheckCommit(ctx, l.target, l.options); err != nil {
		return err
	}
	if err := os.MkdirAll(l.service.spoolDir, 0o700); err != nil {
		return err
	}
	if l.spoolDir, err = os.MkdirTemp(l.service.spoolDir, ""); err != nil {
		return err
	}
	if l.request.IsDryRun || l.request.MaxErrors > 0 {
		l.rejects = &ingest.RejectLog{Limit: l.request.MaxErrors}
	}
	if !l.request.IsDryRun && l.rejects != nil {
		l.options.BeforeCommit = l.sendRejects
		if l.rejects.Spool, err = os.OpenFile(filepath.Join(l.spoolDir, "rejects"), os.O_RDWR|os.O_CREATE, spoolFileMode); err != nil {
			return err
		}
	}
	l.answers = make(chan Command, 1)
	return nil
}

func (r Request) buildCommitOptions() (options ingest.CommitOptions, err error) {
	options = ingest.CommitOptions{
		KeyColumns: r.KeyColumns, Where: r.Where, MergesSchema: r.MergesSchema, IsDryRun: r.IsDryRun,
		IsWholeJob: true, IsInterruptible: true,
	}
	if !r.CreatesTable {
		return options, nil
	}
	if options.Create = new(ingest.CreateOptions); r.PartitionBy != "" {
		if options.Create.PartitionFields, err = control.ParsePartitionFields(r.PartitionBy); err != nil {
			return options, fmt.Errorf("--partition-by: %w", err)
		}
	}
	return options, nil
}

// receiveSources returns nil after CommandCommit.
func (l *load) receiveSources(ctx context.Context) error {
	buffer := make([]byte, transferSize)
	for {
		message, err := l.receiveMessage()
		switch {
		case err != nil:
		case message.Command == CommandCancel:
			return errCancelled
		case message.Command == CommandCommit:
			return l.endSource(ctx)
		case message.Command == CommandSource && message.Source != nil:
			if err = l.endSource(ctx); err == nil {
				err = l.startSource(*message.Source)
			}
		case message.Command == CommandData && l.spool != nil:
			var size int64
			// The wrapper hides File.ReadFrom, which would use a small buffer.
			size, err = io.CopyBuffer(struct{ io.Writer }{l.spool}, io.LimitReader(l.input, message.DataSize), buffer)
			l.files[len(l.files)-1].Attr.Size += size
			l.service.activity.BytesReceived.Add(size)
		default:
			err = errUnexpectedMessage
		}
		if err != nil {
			return err
		}
	}
}

func (l *load) startSource(source Source) (err error) {
	format, isKnown := input.GetFormat(source.Name)
	if source.Format != "" {
		format, isKnown = input.ParseFormat(source.Format)
	}
	if !isKnown {
		return errUnexpectedMessage
	}
	spoolPath := filepath.Join(l.spoolDir, strconv.Itoa(len(l.files)))
	file := &ingest.InputFile{
		Target: l.target, Name: source.Name, Source: source.Path, Format: format,
		Attr:     ingest.FileAttr{Mode: spoolFileMode, ModTime: source.ModTime},
		Settings: l.request.Settings, Rejects: l.rejects, IsDryRun: l.request.IsDryRun,
		WithContent: func(use func(*os.File) error) error {
			content, err := os.Open(spoolPath)
			if err != nil {
				return err
			}
			defer content.Close()
			return use(content)
		},
	}
	for _, segment := range source.Partition {
		if !slices.Contains(file.Target.Partition, segment) {
			file.Target = file.Target.WithChild(segment)
		}
	}
	if !l.request.IsForced && !l.target.ReplacesRows() {
		file.Repeat = ingest.RepeatRule{Policy: ingest.SkipLoaded, NeedsHistory: true}
	}
	l.files = append(l.files, file)
	l.spool, err = os.OpenFile(spoolPath, os.O_WRONLY|os.O_CREATE, spoolFileMode)
	return err
}

// endSource starts the conversion of the last file, if there is one.
func (l *load) endSource(ctx context.Context) error {
	if l.spool == nil {
		return nil
	}
	err := l.spool.Close()
	file, previous, converted := l.files[len(l.files)-1], l.lastConverted, make(chan struct{})
	if l.spool = nil; err != nil || file.Attr.Size == 0 {
		return err
	}
	l.lastConverted = converted
	l.converters.Go(func() {
		defer close(converted)
		defer errkind.Recover(new(error)) // Commit converts the file again, and reports the panic.
		if previous != nil {
			<-previous
		}
		if ctx.Err() == nil {
			defer l.service.activity.BeginCommit()()
			file.ConvertEarly(ctx)
		}
	})
	return nil
}

// receiveCommands runs during the commit, until the session ends.
func (l *load) receiveCommands(cancel context.CancelCauseFunc) {
	for {
		message, err := l.receiveMessage()
		switch {
		case err != nil:
			cancel(err)
			return
		case message.Command == CommandCancel:
			cancel(errCancelled)
		case len(l.answers) == 0:
			l.answers <- message.Command
		}
	}
}

func (l *load) commitFiles(ctx context.Context) (output string, err error) {
	defer l.service.activity.BeginCommit()()
	l.converters.Wait()
	result, err := ingest.Commit(ctx, l.target, l.files, l.options)
	return formatResult(l.request, l.files, result), err
}

// sendRejects returns nil once the client has the invalid rows on disk.
func (l *load) sendRejects() error {
	if ingest.CountRejectedRows(l.files) == 0 && !l.hasSentRejects {
		return nil
	}
	l.hasSentRejects = true
	records, buffer := l.rejects.ReadRecords(l.files), make([]byte, transferSize)
	for {
		n, err := records.Read(buffer)
		if n > 0 {
			err = cmp.Or(l.sendReply(Reply{Status: StatusRejects, Rejects: buffer[:n]}), err)
		}
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
	}
	if err := l.sendReply(Reply{Status: StatusSaveRejects}); err != nil {
		return err
	}
	select {
	case answer := <-l.answers:
		if answer == CommandContinue {
			return nil
		}
	case <-l.ctx.Done():
	}
	return errCancelled
}

// removeFiles needs the context of the converters cancelled.
func (l *load) removeFiles() {
	l.converters.Wait()
	for _, file := range l.files {
		file.Discard()
	}
	if l.spool != nil {
		_ = l.spool.Close()
	}
	if l.rejects != nil && l.rejects.Spool != nil {
		_ = l.rejects.Spool.Close()
	}
	_ = os.RemoveAll(l.spoolDir) // What stays is removed at the next start.
}
