package storage

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"

	"icefs/tableformat/base/retry"
)

// maxBufferedBytes is the size above which an upload is spooled to a temporary file.
const maxBufferedBytes = 256 << 10

// uploadWriter spools a file locally, and uploads it in Close. So the upload can be retried after a failover or a dropped
// connection, an aborted file never reaches the store, and an open file holds no connection.
type uploadWriter struct {
	ctx      context.Context
	remote   *remoteStorage
	location string

	buffer    []byte
	spoolFile *os.File
	size      int64
	err       error
	isClosed  bool
}

func (r *remoteStorage) Create(ctx context.Context, location string) (Writer, error) {
	if _, err := r.connect(ctx, location); err != nil {
		return nil, err
	}
	return &uploadWriter{ctx: ctx, remote: r, location: location}, nil
}

func (u *uploadWriter) Write(p []byte) (int, error) {
	if u.isClosed {
		return 0, fs.ErrClosed
	}
	if u.err == nil {
		u.err = u.writeToSpool(p)
	}
	if u.err != nil {
		return 0, u.err
	}
	u.size += int64(len(p))
	return len(p), nil
}

func (u *uploadWriter) writeToSpool(p []byte) (err error) {
	if u.spoolFile == nil {
		if u.remote.cache == nil || len(u.buffer)+len(p) <= maxBufferedBytes {
			u.buffer = append(u.buffer, p...)
			return nil
		}
		if u.spoolFile, err = u.remote.cache.CreateTempFile(); err != nil {
			return err
		}
		if _, err = u.spoolFile.Write(u.buffer); err != nil {
			return err
		}
		u.buffer = nil
	}
	_, err = u.spoolFile.Write(p)
	return err
}

func (u *uploadWriter) Close() error {
	if !u.isClosed && u.err == nil {
		u.err = u.putSpool()
	}
	u.releaseSpool()
	return u.err
}

func (u *uploadWriter) Abort() {
	if !u.isClosed {
		u.err = fs.ErrClosed
		u.releaseSpool()
	}
}

func (u *uploadWriter) releaseSpool() {
	if u.spoolFile != nil {
		u.spoolFile.Close()
	}
	u.isClosed, u.buffer, u.spoolFile = true, nil, nil
}

func (u *uploadWriter) putSpool() error {
	var content io.ReaderAt = bytes.NewReader(u.buffer)
	if u.spoolFile != nil {
		content = u.spoolFile
	}
	mayBePartial := false
	err := u.remote.callWithRetry(u.ctx, "write", u.location, func(ctx context.Context, c RemoteClient, name string) error {
		if mayBePartial {
			if err := c.Remove(ctx, name); err != nil {
				return err
			}
		}
		keepAlive := readerAtFunc(func(p []byte, off int64) (int, error) {
			retry.ResetIdleTimeout(ctx)
			return content.ReadAt(p, off)
		})
		err := c.Put(ctx, name, io.NewSectionReader(keepAlive, 0, u.size))
		mayBePartial = mayBePartial || !errors.Is(err, fs.ErrExist)
		return err
	})
	if err != nil && mayBePartial {
		// If the removal fails, the file is an orphan.
		_ = u.remote.Remove(retry.WithSingleAttempt(context.WithoutCancel(u.ctx)), u.location)
	}
	return err
}

// Sync does nothing: a remote file is durable once its Writer has been closed.
func (r *remoteStorage) Sync(context.Context, []string) error { return nil }
