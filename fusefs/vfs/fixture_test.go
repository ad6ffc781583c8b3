package vfs_test

import (
	"bytes"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"

	"icefs/cache"
	"icefs/fusefs/caller"
	"icefs/fusefs/procfs"
	"icefs/fusefs/vfs"
	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	_ "icefs/tableformat/catalog/hadoop"
	_ "icefs/tableformat/storage/local"
)

// driver calls a vfs.FS by path, in the order in which package fusefs would.
// Methods that return an error may be called from any goroutine.
type driver struct {
	t  *testing.T
	fs *vfs.FS
	// ctx names the calling process, which is the test's own unless asCaller has changed it.
	ctx                    context.Context
	warehouseDir, stateDir string
	cache                  *cache.Store
	closeFS                func()
}

type configOption func(*vfs.Config)

func allowDelete(config *vfs.Config) { config.AllowDelete = true }
func readOnly(config *vfs.Config)    { config.ReadOnly = true }

// newDriver serves a new, empty Hadoop warehouse.
func newDriver(t *testing.T, options ...configOption) *driver {
	t.Helper()
	return startDriver(t, t.TempDir(), t.TempDir(), openCache(t), options)
}

// newTableDriver serves a warehouse with the empty table db/t, whose rows are testRow values, partitioned by loc.
func newTableDriver(t *testing.T, options ...configOption) *driver {
	t.Helper()
	d := newDriver(t, options...)
	d.must(d.mkdir("db"))
	d.must(d.execute("db", "create table t (id bigint, loc string) partitioned by (loc)"))
	return d
}

func openCache(t *testing.T) *cache.Store {
	t.Helper()
	store, err := cache.Open(t.TempDir(), 1<<30)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := store.Close(); err != nil {
			t.Error(err)
		}
	})
	return store
}

func startDriver(t *testing.T, warehouseDir, stateDir string, store *cache.Store, options []configOption) *driver {
	t.Helper()
	d := &driver{t: t, warehouseDir: warehouseDir, stateDir: stateDir, cache: store}
	d.ctx = caller.WithThread(context.Background(), procfs.Thread(os.Getpid()))
	config := vfs.Config{Cache: store, Location: warehouseDir, StateDir: stateDir, Version: "test"}
	for _, apply := range options {
		apply(&config)
	}
	tables, err := catalog.Open(d.ctx, catalog.Config{Warehouse: warehouseDir, Cache: store, ReadOnly: config.ReadOnly})
	d.must(err)
	config.Warehouse = tableformat.NewWarehouse(tables, store, tableformat.WarehouseOptions{SpillDir: t.TempDir(), ReadOnly: config.ReadOnly})
	d.fs, err = vfs.New(config)
	d.must(err)
	d.closeFS = func() {
		d.closeFS = func() {}
		if err := errors.Join(d.fs.Close(), tables.Close()); err != nil {
			t.Error(err)
		}
	}
	t.Cleanup(func() { d.closeFS() })
	return d
}

// restart closes the FS and opens another on the same warehouse, state directory and cache.
func (d *driver) restart(options ...configOption) *driver {
	d.t.Helper()
	d.closeFS()
	return startDriver(d.t, d.warehouseDir, d.stateDir, d.cache, options)
}

// startPeer opens a second FS that shares only the warehouse.
func (d *driver) startPeer(options ...configOption) *driver {
	d.t.Helper()
	return startDriver(d.t, d.warehouseDir, d.t.TempDir(), openCache(d.t), options)
}

// asCaller returns a driver for the same FS whose requests come from thread. Thread 0 is outside the PID namespace.
func (d *driver) asCaller(thread procfs.Thread) *driver {
	other := *d
	other.ctx = caller.WithThread(context.Background(), thread)
	return &other
}

func (d *driver) lookup(nodePath string) (vfs.Node, error) {
	if nodePath == "" {
		return d.fs.Root(), nil
	}
	parent, name, err := d.lookupParent(nodePath)
	if err != nil {
		return nil, err
	}
	return parent.Lookup(d.ctx, name)
}

func (d *driver) lookupDir(dirPath string) (vfs.Dir, error) {
	node, err := d.lookup(dirPath)
	if err != nil {
		return nil, err
	}
	if !node.Attr().Mode.IsDir() {
		return nil, fmt.Errorf("%s is not a directory", dirPath)
	}
	return node.(vfs.Dir), nil
}

func (d *driver) lookupParent(nodePath string) (parent vfs.Dir, name string, err error) {
	dirPath, name := path.Split(nodePath)
	parent, err = d.lookupDir(strings.TrimSuffix(dirPath, "/"))
	return parent, name, err
}

// callInParent calls method on the parent directory of nodePath with its last name.
func (d *driver) callInParent(nodePath string, method func(vfs.Dir, context.Context, string) error) error {
	parent, name, err := d.lookupParent(nodePath)
	if err != nil {
		return err
	}
	return method(parent, d.ctx, name)
}

func (d *driver) unlink(filePath string) error { return d.callInParent(filePath, vfs.Dir.Unlink) }
func (d *driver) rmdir(dirPath string) error   { return d.callInParent(dirPath, vfs.Dir.Rmdir) }

func (d *driver) mkdir(dirPath string) error {
	return d.callInParent(dirPath, func(parent vfs.Dir, ctx context.Context, name string) error {
		_, err := parent.Mkdir(ctx, name, 0o755)
		return err
	})
}

func (d *driver) rename(oldPath, newPath string) error {
	oldParent, oldName, err := d.lookupParent(oldPath)
	if err != nil {
		return err
	}
	return d.callInParent(newPath, func(newParent vfs.Dir, ctx context.Context, newName string) error {
		return d.fs.Rename(ctx, oldParent, oldName, newParent, newName)
	})
}

// list returns the sorted names in a directory, with a slash after each subdirectory's.
func (d *driver) list(dirPath string) (names []string, err error) {
	dir, err := d.lookupDir(dirPath)
	if err != nil {
		return nil, err
	}
	entries, err := dir.List(d.ctx).ReadEntries(d.ctx)
	for _, entry := range entries {
		if entry.IsDir {
			entry.Name += "/"
		}
		names = append(names, entry.Name)
	}
	slices.Sort(names)
	return names, err
}

// listDataFiles returns the paths of the Parquet files below dirPath.
func (d *driver) listDataFiles(dirPath string) (paths []string, err error) {
	names, err := d.list(dirPath)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if strings.HasSuffix(name, "/") {
			descendants, err := d.listDataFiles(path.Join(dirPath, name))
			if err != nil {
				return nil, err
			}
			paths = append(paths, descendants...)
		} else if strings.HasSuffix(name, ".parquet") {
			paths = append(paths, path.Join(dirPath, name))
		}
	}
	return paths, nil
}

func (d *driver) readFile(filePath string) (string, error) {
	node, err := d.lookup(filePath)
	if err != nil {
		return "", err
	}
	handle, err := node.(vfs.File).Open(d.ctx, vfs.OpenFlags{})
	if err != nil {
		return "", err
	}
	content, err := d.readHandle(handle)
	return content, errors.Join(err, handle.Close())
}

func (d *driver) readHandle(handle vfs.Handle) (string, error) {
	var content []byte
	for buffer := make([]byte, 4096); ; {
		n, err := handle.(vfs.Reader).ReadAt(d.ctx, buffer, int64(len(content)))
		if err != nil && !errors.Is(err, io.EOF) {
			return "", err
		}
		if content = append(content, buffer[:n]...); n < len(buffer) {
			return string(content), nil
		}
	}
}

// openFile is a file that is open for writing.
type openFile struct {
	vfs.Writer
	driver *driver
	node   vfs.File
	// initialSize is the offset of the first write with O_APPEND.
	initialSize int64
}

var (
	truncateAccess  = vfs.OpenFlags{Write: true, Truncate: true}
	appendAccess    = vfs.OpenFlags{Write: true, Append: true}
	exclusiveAccess = vfs.OpenFlags{Write: true, Exclusive: true}
)

// open behaves as open(2) with O_CREAT: it creates only a name that does not resolve.
func (d *driver) open(filePath string, access vfs.OpenFlags) (*openFile, error) {
	parent, name, err := d.lookupParent(filePath)
	if err != nil {
		return nil, err
	}
	file := &openFile{driver: d}
	var handle vfs.Handle
	switch node, lookupErr := parent.Lookup(d.ctx, name); {
	case errkind.GetKind(lookupErr) == errkind.NotFound:
		file.node, handle, err = parent.Create(d.ctx, name, 0o644, access)
	case lookupErr != nil:
		err = lookupErr
	case access.Exclusive:
		err = errkind.Exists.Errorf("%s exists", filePath)
	default:
		file.node = node.(vfs.File)
		handle, err = file.node.Open(d.ctx, access)
	}
	if err != nil {
		return nil, err
	}
	file.Writer, file.initialSize = handle.(vfs.Writer), file.node.Attr().Size
	return file, nil
}

func (f *openFile) writeAt(content string, offset int) error {
	return f.WriteAt(f.driver.ctx, []byte(content), int64(offset))
}

// close behaves as the last close(2): FLUSH, then RELEASE.
func (f *openFile) close() (err error) {
	if f.NeedsFinish() {
		err = f.Finish(f.driver.ctx)
	}
	return errors.Join(err, f.Writer.(vfs.Handle).Close())
}

func (d *driver) writeWithAccess(filePath, content string, access vfs.OpenFlags) error {
	file, err := d.open(filePath, access)
	if err != nil {
		return err
	}
	if content != "" {
		err = file.writeAt(content, int(file.initialSize))
	}
	return errors.Join(err, file.close())
}

func (d *driver) writeFile(filePath, content string) error {
	return d.writeWithAccess(filePath, content, truncateAccess)
}

// execute writes statement to the .ctl of dirPath.
func (d *driver) execute(dirPath, statement string) error {
	return d.writeFile(dirPath+"/.ctl", statement+"\n")
}

// readRows returns the sorted lines of a directory's .rows.csv, without the header.
func (d *driver) readRows(dirPath string) ([]string, error) {
	content, err := d.readFile(dirPath + "/.rows.csv")
	if err != nil {
		return nil, err
	}
	return slices.Sorted(slices.Values(strings.Fields(content)[1:])), nil
}

// testRow is a row of the table that newTableDriver creates.
type testRow struct {
	ID  int64  `parquet:"id,optional"`
	Loc string `parquet:"loc,optional"`
}

func (r testRow) String() string { return fmt.Sprintf("%d,%s", r.ID, r.Loc) }

// formatCSV returns a CSV file with the header of testRow and the given lines.
func formatCSV(lines ...string) string {
	return strings.Join(slices.Concat([]string{"id,loc"}, lines), "\n") + "\n"
}

func (d *driver) formatParquet(rows ...testRow) string {
	d.t.Helper()
	var content bytes.Buffer
	d.must(parquet.Write(&content, rows))
	return content.String()
}

// readDataFiles decodes data files with parquet-go, and returns their sorted rows as CSV lines.
func (d *driver) readDataFiles(paths []string) (lines []string, err error) {
	for _, filePath := range paths {
		content, err := d.readFile(filePath)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", filePath, err)
		}
		rows, err := parquet.Read[testRow](strings.NewReader(content), int64(len(content)))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", filePath, err)
		}
		for _, row := range rows {
			lines = append(lines, row.String())
		}
	}
	slices.Sort(lines)
	return lines, nil
}

// The methods below end the test on a failure, so only the test's goroutine may call them.

func (d *driver) must(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatal(err)
	}
}

func (d *driver) mustLookup(nodePath string) vfs.Node {
	d.t.Helper()
	node, err := d.lookup(nodePath)
	d.must(err)
	return node
}

func (d *driver) mustOpen(filePath string, access vfs.OpenFlags) *openFile {
	d.t.Helper()
	file, err := d.open(filePath, access)
	d.must(err)
	return file
}

func (d *driver) mustReadFile(filePath string) string {
	d.t.Helper()
	content, err := d.readFile(filePath)
	d.must(err)
	return content
}

func (d *driver) mustListDataFiles(dirPath string) []string {
	d.t.Helper()
	paths, err := d.listDataFiles(dirPath)
	d.must(err)
	return paths
}

// mustReadColumn returns one column of a CSV file that has a header.
func (d *driver) mustReadColumn(filePath, column string) (values []string) {
	d.t.Helper()
	records, err := csv.NewReader(strings.NewReader(d.mustReadFile(filePath))).ReadAll()
	d.must(err)
	index := slices.Index(records[0], column)
	if index < 0 {
		d.t.Fatalf("%s has no column %s: %q", filePath, column, records[0])
	}
	for _, record := range records[1:] {
		values = append(values, record[index])
	}
	return values
}

func (d *driver) assertEqual(subject string, actual, expected []string) {
	d.t.Helper()
	if !slices.Equal(actual, expected) {
		d.t.Fatalf("%s: got %q, expected %q", subject, actual, expected)
	}
}

func (d *driver) assertKind(err error, expected errkind.Kind) {
	d.t.Helper()
	if actual := errkind.GetKind(err); err == nil || actual != expected {
		d.t.Fatalf("got error %v of kind %q, expected kind %q", err, actual, expected)
	}
}

func (d *driver) assertNotFound(nodePath string) {
	d.t.Helper()
	_, err := d.lookup(nodePath)
	d.assertKind(err, errkind.NotFound)
}

func (d *driver) assertListing(dirPath string, expected ...string) {
	d.t.Helper()
	names, err := d.list(dirPath)
	d.must(err)
	d.assertEqual("listing of "+dirPath, names, expected)
}

func (d *driver) assertFileContains(filePath, expected string) {
	d.t.Helper()
	if content := d.mustReadFile(filePath); !strings.Contains(content, expected) {
		d.t.Fatalf("%s does not contain %q:\n%s", filePath, expected, content)
	}
}

// assertTextRows checks the rows of a directory's .rows.csv, in any order.
func (d *driver) assertTextRows(dirPath string, expected ...string) {
	d.t.Helper()
	rows, err := d.readRows(dirPath)
	d.must(err)
	d.assertEqual(dirPath+"/.rows.csv", rows, slices.Sorted(slices.Values(expected)))
}

// assertRows checks that both .rows.csv and the data files of a directory have exactly the expected testRow lines.
func (d *driver) assertRows(dirPath string, expected ...string) {
	d.t.Helper()
	d.assertTextRows(dirPath, expected...)
	rows, err := d.readDataFiles(d.mustListDataFiles(dirPath))
	d.must(err)
	d.assertEqual("data files of "+dirPath, rows, slices.Sorted(slices.Values(expected)))
}

func (d *driver) assertSnapshotCount(tablePath string, expected int) {
	d.t.Helper()
	if actual := len(d.mustReadColumn(tablePath+"/.meta/snapshots.csv", "snapshot_id")); actual != expected {
		d.t.Fatalf("%s has %d snapshots, expected %d", tablePath, actual, expected)
	}
}
