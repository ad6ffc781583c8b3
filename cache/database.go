package cache

import (
	"encoding/binary"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"sync"
	"syscall"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
)

const (
	// maxDatabaseBytes limits the bytes to verify at start-up. A larger database is reset.
	maxDatabaseBytes = 256 << 20
	// minFreeBytes is the free disk space below which badger is not written to.
	minFreeBytes     = 128 << 20
	checksumFileName = "SEAL"
)

// database stores the small values in badger. Badger exits the process on some corrupt files,
// and writes through memory maps, where a full disk raises SIGBUS. So it is opened only if
// its files have the checksums recorded at close, and written only with minFreeBytes free.
type database struct {
	dir string
	// initialChecksums is the result of computeChecksums at start-up.
	initialChecksums string
	// logPanicOnce keeps a truncated table from logging a stack for every lookup.
	logPanicOnce sync.Once

	mu        sync.RWMutex
	db        *badger.DB // nil without free space, and after close
	sizeBytes int64
	isClosed  bool
}

func openDatabase(dir string) *database {
	d := &database{dir: dir}
	recorded, _ := os.ReadFile(filepath.Join(dir, checksumFileName))
	_ = os.Remove(filepath.Join(dir, checksumFileName))
	checksums, bytes, err := d.computeChecksums()
	if err == nil && checksums == string(recorded) && bytes > 0 {
		d.sizeBytes, d.initialChecksums = bytes, checksums
		d.openLocked()
	}
	if d.db == nil {
		d.resetLocked()
	}
	return d
}

// computeChecksums returns one line for each file of the directory, and their total size.
func (d *database) computeChecksums() (checksums string, bytes int64, err error) {
	entries, err := os.ReadDir(d.dir)
	if err != nil {
		return "", 0, err
	}
	for _, entry := range entries {
		f, err := os.Open(filepath.Join(d.dir, entry.Name()))
		if err != nil {
			return "", 0, err
		}
		sum, size, err := hashKey(entry.Name()).computeFileChecksum(f)
		f.Close()
		if err != nil {
			return "", 0, err
		}
		checksums += fmt.Sprintf("%s %d %08x\n", entry.Name(), size, sum)
		bytes += size
	}
	return checksums, bytes, nil
}

func (d *database) resetLocked() {
	_ = os.RemoveAll(d.dir)
	makeDirectory(d.dir)
	d.sizeBytes, d.initialChecksums = 0, ""
	d.openLocked()
}

func (d *database) openLocked() {
	if !d.hasFreeSpace() {
		return
	}
	db, err := badger.Open(badger.DefaultOptions(d.dir).
		WithLogger(nil).WithMetricsEnabled(false).WithDetectConflicts(false).
		WithBypassLockGuard(true). // the Store holds the lock
		WithMemTableSize(4 << 20).WithNumMemtables(2).WithNumCompactors(2).
		WithValueThreshold(2 * minLargeValueBytes).WithValueLogFileSize(1 << 20).
		WithCompression(options.None).WithBlockCacheSize(0).
		WithChecksumVerificationMode(options.OnBlockRead))
	if err != nil {
		slog.Warn("running without part of the cache", "dir", d.dir, "error", err)
		return
	}
	d.db = db
}

func (d *database) hasFreeSpace() bool { return getFreeBytes(d.dir) >= minFreeBytes }

// getFreeBytes returns the space available on the filesystem of dir, or 0 if that is unknown.
func getFreeBytes(dir string) int64 {
	var disk syscall.Statfs_t
	if syscall.Statfs(dir, &disk) != nil {
		return 0
	}
	return int64(min(float64(disk.Bavail)*float64(disk.Bsize), 1<<62))
}

// closeLocked closes badger. That writes files, so without free space the handle is dropped instead.
func (d *database) closeLocked() (isClean bool) {
	db := d.db
	d.db = nil
	return db != nil && d.hasFreeSpace() && db.Close() == nil
}

func (d *database) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.isClosed = true
	if !d.closeLocked() {
		return
	}
	if checksums, _, err := d.computeChecksums(); err == nil && areTablesUnchanged(d.initialChecksums, checksums) {
		_ = os.WriteFile(filepath.Join(d.dir, checksumFileName), []byte(checksums), 0o600)
	}
}

// areTablesUnchanged reports whether badger's immutable tables have the same checksums
// in before and after. If not, they were corrupted while it was open.
func areTablesUnchanged(before, after string) bool {
	for line := range strings.Lines(before) {
		name, _, _ := strings.Cut(line, " ")
		if strings.HasSuffix(name, ".sst") && strings.Contains(after, name) && !strings.Contains(after, line) {
			return false
		}
	}
	return true
}

func (d *database) get(digest keyDigest) ([]byte, bool) {
	// Reading a memory-mapped table that was truncated faults, which counts as a miss.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			d.logPanicOnce.Do(func() {
				slog.Error("recovered from a panic", "cause", cause, "stack", string(debug.Stack()))
			})
		}
	}()
	d.mu.RLock()
	defer d.mu.RUnlock()
	if d.db == nil {
		return nil, false
	}
	var record []byte
	err := d.db.View(func(txn *badger.Txn) error {
		item, err := txn.Get(digest[:])
		if err == nil {
			record, err = item.ValueCopy(nil)
		}
		return err
	})
	if err != nil || len(record) < 4 || binary.LittleEndian.Uint32(record) != digest.computeChecksum(record[4:]) {
		return nil, false
	}
	return record[4:], true
}

func (d *database) put(digest keyDigest, value []byte) {
	record := binary.LittleEndian.AppendUint32(make([]byte, 0, 4+len(value)), digest.computeChecksum(value))
	record = append(record, value...)
	if !d.reserveBytes(int64(len(digest) + len(record))) {
		return
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	if d.db != nil && d.hasFreeSpace() {
		_ = d.db.Update(func(txn *badger.Txn) error { return txn.Set(digest[:], record) })
	}
}

// reserveBytes accounts for a write, and reports whether badger is open.
func (d *database) reserveBytes(bytes int64) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.isClosed && (d.db == nil || d.sizeBytes > maxDatabaseBytes) && d.hasFreeSpace() {
		d.closeLocked()
		d.resetLocked()
	}
	d.sizeBytes += bytes
	return d.db != nil
}
