package daemon

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	logName     = "icefs.log"
	maxLogBytes = 8 << 20
)

// rotatingLog is the log of a background daemon. At maxBytes it is renamed to PATH.1, which replaces the previous one.
type rotatingLog struct {
	path     string
	maxBytes int64
	onOpen   func(*os.File) error

	mu   sync.Mutex
	file *os.File
	size int64
}

// openLogFile also redirects standard error to the log, because the runtime reports a crash there.
func openLogFile(stateDir string) (io.Writer, error) {
	l := &rotatingLog{path: filepath.Join(stateDir, logName), maxBytes: maxLogBytes, onOpen: func(f *os.File) error {
		return unix.Dup3(int(f.Fd()), unix.Stderr, 0)
	}}
	if err := l.reopenLocked(); err != nil {
		return nil, fmt.Errorf("cannot open the log: %w", err)
	}
	return l, nil
}

func (l *rotatingLog) reopenLocked() error {
	file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	if l.file != nil {
		l.file.Close()
	}
	l.file = file
	if l.size, err = file.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	return l.onOpen(file)
}

func (l *rotatingLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.size+int64(len(line)) > l.maxBytes {
		_ = os.Rename(l.path, l.path+".1") // The file may have been removed.
		if err := l.reopenLocked(); err != nil {
			return 0, err
		}
	}
	n, err := l.file.Write(line)
	l.size += int64(n)
	return n, err
}
