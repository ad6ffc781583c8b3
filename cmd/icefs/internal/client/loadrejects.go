package client

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"icefs/cmd/icefs/internal/mountpoint"
	"icefs/fusefs/ingest"
	"icefs/tableformat/base/localfile"
)

// rejectsFile is the file of --rejects. A load only appends to it: a rerun skips the files that are
// loaded, and must not destroy the only record of their invalid rows.
type rejectsFile struct {
	file *os.File
	// isRegular is false for a pipe or terminal, which cannot be synced or truncated.
	isRegular bool
	// startSize is the size before this load's rows, once isLocked is set. Concurrent loads wait for the lock.
	startSize int64
	isLocked  bool
	// isAppending is set from an attempt's first record until its sync.
	isAppending bool
}

func openRejectsFile(path string) (*rejectsFile, error) {
	if _, err := mountpoint.FindEnclosing(path); err == nil {
		return nil, fmt.Errorf("the rejects file %s is in an icefs mount; choose a path outside it", path)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		err = checkRejectsHeader(path)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &rejectsFile{file: file, isRegular: info.Mode().IsRegular()}, nil
}

func checkRejectsHeader(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	head, err := io.ReadAll(io.LimitReader(file, int64(len(ingest.RejectsHeader))))
	if err == nil && string(head) != ingest.RejectsHeader {
		return fmt.Errorf("%s exists, and is not the rejects file of an earlier load; choose another path for --rejects", path)
	}
	return err
}

// appendRecords starts by removing the records of this load's previous attempt.
func (r *rejectsFile) appendRecords(records []byte) error {
	if !r.isAppending {
		r.isAppending = true
		if err := errors.Join(r.lockFile(), r.removeNewRows()); err != nil {
			return err
		}
		if r.startSize == 0 {
			records = append([]byte(ingest.RejectsHeader), records...)
		}
	}
	_, err := r.file.Write(records)
	return err
}

func (r *rejectsFile) lockFile() (err error) {
	if r.isLocked || !r.isRegular {
		return nil
	}
	if err := unix.Flock(int(r.file.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("cannot lock %s: %w", r.file.Name(), err)
	}
	r.startSize, err = r.file.Seek(0, io.SeekEnd)
	r.isLocked = err == nil
	return err
}

// syncRecords ends an attempt, and makes its records and the file's name durable.
func (r *rejectsFile) syncRecords() (err error) {
	if !r.isAppending {
		err = r.removeNewRows()
	}
	if r.isAppending = false; err != nil || !r.isRegular {
		return err
	}
	path, err := filepath.EvalSymlinks(r.file.Name())
	if err != nil {
		return err
	}
	return errors.Join(r.file.Sync(), localfile.SyncPath(filepath.Dir(path)))
}

// removeNewRows removes what this load has appended.
func (r *rejectsFile) removeNewRows() error {
	if !r.isLocked {
		return nil
	}
	return r.file.Truncate(r.startSize)
}
