package hadoop

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/metadata"
	"icefs/tableformat/storage"
	_ "icefs/tableformat/storage/local"
	"icefs/test/must"
)

// fixture is a Hadoop catalog with one table.
type fixture struct {
	*testing.T
	catalog.Catalog
	root string
}

var testTableName = catalog.Name{"db", "t"}

func newFixture(t *testing.T, properties iceberg.Properties) fixture {
	root := filepath.Join(t.TempDir(), "ware house%3A")
	s := fixture{t, New(storage.New(nil, nil), root), root}
	require.NoError(s, s.CreateNamespace(t.Context(), catalog.Name{"db"}))
	must.Get(s.Create(t.Context(), testTableName, newDefinition(properties)))
	return s
}

func (s fixture) requireKind(err error, kind errkind.Kind) {
	s.Helper()
	if errkind.GetKind(err) != kind || err == nil {
		s.Errorf("got %v (%s), expected %q", err, errkind.GetKind(err), kind)
	}
}

func (s fixture) getMetadataPath(name string) string {
	return filepath.Join(s.root, "db", "t", "metadata", name)
}
func (s fixture) loadTable() *metadata.Version {
	return must.Get(s.Load(s.Context(), testTableName, nil))
}

func (s fixture) writeFile(path, content string) {
	require.NoError(s, os.MkdirAll(filepath.Dir(path), 0o777))
	require.NoError(s, os.WriteFile(path, []byte(content), 0o666))
}

func (s fixture) commitOnBase(base *metadata.Version, id int64) (*metadata.Version, error) {
	return s.Commit(s.Context(), testTableName, base, nil, newAppendUpdates(base.Metadata, id))
}

// commitSnapshots adds a snapshot for each id.
func (s fixture) commitSnapshots(ids ...int64) *metadata.Version {
	version := s.loadTable()
	for _, id := range ids {
		version = must.Get(s.commitOnBase(version, id))
	}
	return version
}

func (s fixture) listMetadataNames() string {
	var names []string
	for _, entry := range must.Get(os.ReadDir(s.getMetadataPath(""))) {
		names = append(names, entry.Name())
	}
	return strings.Join(names, " ")
}

// withPublishHook returns a fixture for the same warehouse in which hook wraps each Publish.
func (s fixture) withPublishHook(hook func(publish func() error) error) fixture {
	s.Catalog = New(hookedStorage{storage.New(nil, nil), hook}, s.root)
	return s
}

type hookedStorage struct {
	storage.Storage
	publishHook func(publish func() error) error
}

func (i hookedStorage) Publish(ctx context.Context, location string, data []byte) error {
	return i.publishHook(func() error { return i.Storage.Publish(ctx, location, data) })
}

func TestOnlyOneCommitOnABaseSucceeds(t *testing.T) {
	s := newFixture(t, nil)
	base := s.loadTable()
	_, err := s.withPublishHook(func(publish func() error) error {
		s.commitSnapshots(1)
		return publish()
	}).commitOnBase(base, 2)
	s.requireKind(err, errkind.Conflict)
	_, err = s.commitOnBase(base, 3)
	s.requireKind(err, errkind.Conflict)
	if got := s.listMetadataNames(); got != "v1.metadata.json v2.metadata.json version-hint.text" || s.loadTable().Metadata.CurrentSnapshot().SnapshotID != 1 {
		t.Errorf("left %s", got)
	}
}

func TestAnUnchangedTableIsNotReadAgain(t *testing.T) {
	s := newFixture(t, nil)
	for _, known := range []*metadata.Version{s.commitSnapshots(1), s.loadTable()} {
		if must.Get(s.Load(t.Context(), testTableName, known)) != known {
			t.Error("got another version")
		}
	}
}

func TestLoadFindsCurrentVersionWithAnyHint(t *testing.T) {
	for _, hint := range []string{"missing", "", "1", "2\n", "99", "-4", "junk"} {
		s := newFixture(t, nil)
		first := s.loadTable()
		s.commitSnapshots(1, 2, 3, 4, 5, 6, 7, 8, 9, 10)
		if s.writeFile(s.getMetadataPath("version-hint.text"), hint); hint == "missing" {
			require.NoError(s, os.Remove(s.getMetadataPath("version-hint.text")))
		}
		s.writeFile(s.getMetadataPath(".version-hint.text.crc"), "of the old hint")
		s.writeFile(s.getMetadataPath(".HALFWRITTEN.tmp"), "{")
		for _, known := range []*metadata.Version{nil, first} {
			if got := must.Get(s.Load(t.Context(), testTableName, known)).Location; got != s.getMetadataPath("v11.metadata.json") {
				t.Errorf("hint %q: loaded %s", hint, got)
			}
		}
		s.commitSnapshots(11)
		if got := string(must.Get(os.ReadFile(s.getMetadataPath("version-hint.text")))); got != "12" || strings.Contains(s.listMetadataNames(), ".crc") {
			t.Errorf("hint %q became %q beside %s", hint, got, s.listMetadataNames())
		}
	}
}

func TestBothGzipSuffixesAreRecognized(t *testing.T) {
	for _, name := range []string{"v2.gz.metadata.json", "v2.metadata.json.gz"} {
		s := newFixture(t, nil)
		first := s.loadTable()
		var compressed bytes.Buffer
		w := gzip.NewWriter(&compressed)
		must.Get(w.Write([]byte(encodeJSON(mustApply(first.Metadata, newAppendUpdates(first.Metadata, 1)...)))))
		require.NoError(s, w.Close())
		s.writeFile(s.getMetadataPath(name), compressed.String())
		_, err := s.commitOnBase(first, 2)
		s.requireKind(err, errkind.Conflict)
		if next := s.commitSnapshots(2); next.Location != s.getMetadataPath("v3.metadata.json") || len(next.Metadata.Snapshots()) != 2 {
			t.Errorf("%s was followed by %s", name, next.Location)
		}
	}
}

func TestVersionsAreCompressedOnRequest(t *testing.T) {
	s := newFixture(t, iceberg.Properties{"write.metadata.compression-codec": "gzip"})
	s.commitSnapshots(1)
	file := must.Get(os.Open(s.getMetadataPath("v2.gz.metadata.json")))
	defer file.Close()
	if m := must.Get(table.ParseMetadata(must.Get(gzip.NewReader(file)))); m.CurrentSnapshot().SnapshotID != 1 {
		t.Errorf("read %v", m.CurrentSnapshot())
	}
}

var keepOneVersionProperties = iceberg.Properties{"write.metadata.delete-after-commit.enabled": "true", "write.metadata.previous-versions-max": "1"}

func TestAStaleWriterCannotReuseADeletedVersionNumber(t *testing.T) {
	s := newFixture(t, keepOneVersionProperties)
	stale := s.commitSnapshots(1)
	_, err := s.withPublishHook(func(publish func() error) error {
		s.commitSnapshots(2, 3, 4, 5) // While the writer is paused, its version number is used and deleted.
		return publish()
	}).commitOnBase(stale, 100)
	s.requireKind(err, errkind.Conflict)
	_, err = s.commitOnBase(stale, 100)
	s.requireKind(err, errkind.Conflict)
	if got := s.listMetadataNames(); got != "v5.metadata.json v6.metadata.json version-hint.text" {
		t.Errorf("left %s", got)
	}
	if got := must.Get(s.Load(t.Context(), testTableName, stale)).Metadata.CurrentSnapshot().SnapshotID; got != 5 {
		t.Errorf("loaded snapshot %d", got)
	}
}

func TestCommitWithImmediateSuccessorsIsNotAConflict(t *testing.T) {
	for _, later := range [][]int64{{3}, {3, 4, 5}} {
		s := newFixture(t, keepOneVersionProperties)
		_, err := s.withPublishHook(func(publish func() error) error {
			defer s.commitSnapshots(later...)
			return publish()
		}).commitOnBase(s.commitSnapshots(1), 2)
		if err != nil && errkind.GetKind(err) != errkind.CommitStateUnknown || s.loadTable().Metadata.SnapshotByID(2) == nil {
			t.Errorf("after %v: %v", later, err)
		}
	}
}

func TestUnknownPublishStateIsResolvedByReading(t *testing.T) {
	s := newFixture(t, nil)
	errNoResponse := errkind.CommitStateUnknown.Errorf("no reply")
	must.Get(s.withPublishHook(func(publish func() error) error { return errors.Join(publish(), errNoResponse) }).commitOnBase(s.loadTable(), 1))
	_, err := s.withPublishHook(func(func() error) error { s.commitSnapshots(2); return errNoResponse }).commitOnBase(s.loadTable(), 3)
	s.requireKind(err, errkind.Conflict)
	_, err = s.withPublishHook(func(func() error) error { return errNoResponse }).commitOnBase(s.loadTable(), 3)
	s.requireKind(err, errkind.CommitStateUnknown)
}

func TestRecreatedTableRejectsStaleCommits(t *testing.T) {
	s := newFixture(t, nil)
	recreate := func() {
		require.NoError(s, s.Drop(t.Context(), testTableName, true))
		must.Get(s.Create(t.Context(), testTableName, newDefinition(iceberg.Properties{"life": "new"})))
	}
	old := s.loadTable()
	recreate()
	if must.Get(s.Load(t.Context(), testTableName, old)).Metadata.TableUUID() == old.Metadata.TableUUID() {
		t.Error("loaded the dropped table")
	}
	_, err := s.commitOnBase(old, 1)
	s.requireKind(err, errkind.Conflict)

	for _, history := range [][]int64{{}, {1, 2}} {
		_, err = s.withPublishHook(func(publish func() error) error { recreate(); return publish() }).commitOnBase(s.commitSnapshots(history...), 9)
		s.requireKind(err, errkind.Conflict)
		if got := s.listMetadataNames(); got != "v1.metadata.json version-hint.text" {
			t.Errorf("left %s", got)
		}
	}
	_, err = s.withPublishHook(func(publish func() error) error {
		require.NoError(s, s.Drop(t.Context(), testTableName, true))
		return publish()
	}).commitOnBase(s.loadTable(), 9)
	s.requireKind(err, errkind.Conflict)
	_, err = s.Load(t.Context(), testTableName, old)
	s.requireKind(err, errkind.NotFound)
	must.Get(s.Create(t.Context(), testTableName, newDefinition(nil)))
}

func TestRelocatedTableIsReadOnly(t *testing.T) {
	s := newFixture(t, nil)
	original := s.commitSnapshots(1)
	s.writeFile(original.Metadata.CurrentSnapshot().ManifestList, "the list")
	require.NoError(s, os.Rename(s.root, s.root+"-moved"))
	s.Catalog = New(storage.New(nil, nil), s.root+"-moved")
	moved := s.loadTable()
	if got := must.Get(moved.Storage.ReadFile(t.Context(), moved.Metadata.CurrentSnapshot().ManifestList)); string(got) != "the list" {
		t.Errorf("read %q", got)
	}
	_, err := s.commitOnBase(moved, 2)
	s.requireKind(err, errkind.ReadOnly)
	s.requireKind(s.Drop(t.Context(), testTableName, true), errkind.ReadOnly)

	require.NoError(s, os.Symlink(s.root+"-moved", s.root))
	s.commitSnapshots(2) // The recorded location now resolves to this directory.
}

func TestTablesOfOtherEnginesLoadReadOnly(t *testing.T) {
	root := os.Getenv("ICEFS_TEST_TABLES")
	if root == "" {
		t.Skip("ICEFS_TEST_TABLES is not set")
	}
	c, loadedCount := New(storage.New(nil, nil), filepath.Join(root, "warehouse")), 0
	for _, namespace := range must.Get(c.ListNamespaces(t.Context(), nil)) {
		for _, name := range must.Get(c.ListTables(t.Context(), catalog.Name{namespace})) {
			v := must.Get(c.Load(t.Context(), catalog.Name{namespace, name}, nil))
			if _, err := v.Storage.Stat(t.Context(), v.Metadata.CurrentSnapshot().ManifestList); err != nil || v.ReadOnly == nil {
				t.Errorf("%s: %v, read-only: %v", name, err, v.ReadOnly)
			}
			loadedCount++
		}
	}
	if loadedCount == 0 {
		t.Error("found no tables")
	}
}

func TestHintedVersionOfAnotherCatalogIsReadOnly(t *testing.T) {
	s := newFixture(t, nil)
	require.NoError(s, os.Rename(s.getMetadataPath("v1.metadata.json"), s.getMetadataPath("00000-abc.metadata.json")))
	require.NoError(s, os.Remove(s.getMetadataPath("version-hint.text")))
	_, err := s.Load(t.Context(), testTableName, nil)
	s.requireKind(err, errkind.Unsupported)
	s.writeFile(s.getMetadataPath("version-hint.text"), "00000-abc\n")
	s.requireKind(s.loadTable().ReadOnly, errkind.ReadOnly)
}

func TestCorruptTableIsListedAndDoesNotAffectOthers(t *testing.T) {
	s := newFixture(t, nil)
	must.Get(s.Create(t.Context(), catalog.Name{"db", "u"}, newDefinition(nil)))
	s.writeFile(s.getMetadataPath("v2.metadata.json"), `{"format-version": 2,`)
	if _, err := s.Load(t.Context(), testTableName, nil); err == nil || errkind.GetKind(err) != "" || !strings.Contains(err.Error(), "v2.metadata.json") {
		t.Errorf("loading it: %v", err)
	}
	if got := must.Get(s.ListTables(t.Context(), catalog.Name{"db"})); !slices.Equal(got, []string{"t", "u"}) {
		t.Errorf("listed %v", got)
	}
	must.Get(s.Load(t.Context(), catalog.Name{"db", "u"}, nil))
	require.NoError(s, s.Drop(t.Context(), testTableName, true))
}

func TestNamesStayInsideTheWarehouseAndOutsideTables(t *testing.T) {
	s := newFixture(t, nil)
	ctx := t.Context()
	for _, level := range []string{"..", ".", "", "../x", "a/b", "a\x00"} {
		name := catalog.Name{"db", level}
		_, err := s.Create(ctx, name, newDefinition(nil))
		s.requireKind(err, errkind.Invalid)
		_, err = s.Load(ctx, name, nil)
		s.requireKind(err, errkind.Invalid)
		s.requireKind(s.CreateNamespace(ctx, name), errkind.Invalid)
		s.requireKind(s.DropNamespace(ctx, name), errkind.Invalid)
		s.requireKind(s.Drop(ctx, name, true), errkind.Invalid)
	}
	_, err := s.Create(ctx, catalog.Name{"db", "t", "metadata", "inner"}, newDefinition(nil))
	s.requireKind(err, errkind.NotFound)
	_, err = s.Create(ctx, catalog.Name{"db"}, newDefinition(nil))
	s.requireKind(err, errkind.Exists)
	s.requireKind(s.Drop(ctx, catalog.Name{"db"}, true), errkind.NotFound)
	s.requireKind(s.DropNamespace(ctx, catalog.Name{"db"}), errkind.NotEmpty)
}

func TestDropNeedsPurgeAndGarbageCollection(t *testing.T) {
	s := newFixture(t, iceberg.Properties{"gc.enabled": "false"})
	s.requireKind(s.Drop(t.Context(), testTableName, false), errkind.NotPermitted)
	s.requireKind(s.Drop(t.Context(), testTableName, true), errkind.NotPermitted)
	s.loadTable()
}

func TestPurgeDoesNotFollowLinks(t *testing.T) {
	s := newFixture(t, nil)
	outside := filepath.Join(t.TempDir(), "outside")
	s.writeFile(outside, "keep")
	require.NoError(s, os.Symlink(filepath.Dir(outside), s.getMetadataPath("../data")))
	require.NoError(s, s.Drop(t.Context(), testTableName, true))
	must.Get(os.Stat(outside))
	if remaining := must.Get(os.ReadDir(filepath.Join(s.root, "db"))); len(remaining) != 0 {
		t.Errorf("left %v", remaining)
	}
}

func newDefinition(properties iceberg.Properties) metadata.TableDefinition {
	return metadata.TableDefinition{
		Schema:     iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int64}),
		Properties: properties,
	}
}

// newAppendUpdates returns the updates that add a snapshot to the main branch of m.
func newAppendUpdates(m table.Metadata, id int64) []table.Update {
	snapshot := &table.Snapshot{
		SnapshotID: id, SequenceNumber: m.LastSequenceNumber() + 1, TimestampMs: m.LastUpdatedMillis(),
		ManifestList: fmt.Sprintf("%s/metadata/snap-%d.avro", m.Location(), id),
		Summary:      &table.Summary{Operation: table.OpAppend},
	}
	if parent := m.CurrentSnapshot(); parent != nil {
		snapshot.ParentSnapshotID = &parent.SnapshotID
	}
	if m.Version() >= 3 {
		snapshot.FirstRowID, snapshot.AddedRows = new(m.NextRowID()), new(int64(10))
	}
	return []table.Update{table.NewAddSnapshotUpdate(snapshot), table.NewSetSnapshotRefUpdate(table.MainBranch, id, table.BranchRef, 0, 0, 0)}
}

func mustApply(m table.Metadata, updates ...table.Update) table.Metadata {
	return must.Get(metadata.ApplyUpdates(&metadata.Version{Location: "/t/metadata/old.metadata.json", Metadata: m}, nil, updates))
}

func encodeJSON(m table.Metadata) string { return string(must.Get(json.Marshal(m))) }
