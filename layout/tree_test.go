package layout

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/datafile"
	"icefs/tableformat/evolve"
	"icefs/tableformat/manifest"
	"icefs/tableformat/metadata"
	"icefs/tableformat/scan"
	"icefs/tableformat/tabletest"
)

func newEvolvedFixture(t *testing.T, version int) *fixture {
	two := []string{"5,tq,hangzhou,1608279630", "2,ls,shandong,1634559630"}
	three := []string{"4,ml,beijing,1639920630", "6,gb,tianjin,1576843830"}
	f := newFixture(t, version)
	f.insertRows("1,zs,beijing,1608469830", "3,ww,shanghai,1603096230")
	f.alterTable(newAddField(identity, "loc"))
	f.insertRows(two...)
	f.alterTable(newAddField(years, "ts"))
	f.insertRows(three...)
	f.alterTable(newDropField(identity, "loc"))
	f.insertRows(three...)
	f.alterTable(newDropField(years, "ts"))
	f.insertRows(two...)
	return f
}

func TestViewsOfAnEvolvedTable(t *testing.T) {
	for version := 1; version <= 3; version++ {
		f := newEvolvedFixture(t, version)
		assert.Equal(t, idsByLeaf{
			"loc=beijing/ts_year=2020": {1}, "loc=beijing/ts_year=2021": {4, 4}, "loc=hangzhou/ts_year=2020": {5, 5},
			"loc=shandong/ts_year=2021": {2, 2}, "loc=shanghai/ts_year=2020": {3}, "loc=tianjin/ts_year=2019": {6, 6},
		}, f.readLeaves(f.openTree("t"), ""))
		assert.Equal(t, idsByLeaf{
			"loc=beijing/ts_year=2021": {4}, "loc=hangzhou": {5}, "loc=shandong": {2}, "loc=tianjin/ts_year=2019": {6},
			"ts_year=2019": {6}, "ts_year=2021": {4}, "unpartitioned": {1, 2, 3, 5},
		}, f.readLeaves(f.openTree("t@stored"), ""))
		assert.Equal(t, idsByLeaf{"": {1, 2, 2, 3, 4, 4, 5, 5, 6, 6}}, f.readLeaves(f.openTree("t@spec0"), ""))
		assert.Equal(t, idsByLeaf{"ts_year=2019": {6, 6}, "ts_year=2020": {1, 3, 5, 5}, "ts_year=2021": {2, 2, 4, 4}}, f.readLeaves(f.openTree("t@spec3"), ""))
	}
}

func TestUnlistedPathsAreComplete(t *testing.T) {
	f := newEvolvedFixture(t, 2)
	tree := f.openTree("t")
	assert.Equal(t, idsByLeaf{"ts_year=2021": {2, 2, 4, 4}}, f.readLeaves(tree, "ts_year=2021"), "one spec's fields lead to files")
	assert.Equal(t, idsByLeaf{"ts_year=2020/loc=beijing": {1}}, f.readLeaves(tree, "ts_year=2020/LOC=beij%69ng"))
	assert.Equal(t, idsByLeaf{"name=ww/loc=shanghai/ts_year=2020": {3}}, f.readLeaves(tree, "name=ww"))
	assert.Equal(t, idsByLeaf{"loc=beijing/id=4/ts_year=2021": {4, 4}}, f.readLeaves(tree, "loc=beijing/id=04"))
	for _, path := range []string{"loc=nanjing", "loc=c", "loc=shanghai/ts_year=2021", "name=x", "name=zs/id=3", "loc=beijing/name=ww"} {
		assert.False(t, f.hasDir(tree, path), path)
	}
	for _, path := range []string{"loc", "=x", "town=x", "loc=a/loc=a", "ts_year=21x", "id=", "unpartitioned"} {
		_, err := tree.ParseDir(splitPath(path))
		assert.ErrorIs(t, err, errkind.Invalid, path)
	}
	filter, err := ParseFilter(t.Context(), f.table.State(), "loc=beijing/ts_year=2021/")
	require.NoError(t, err)
	assert.Equal(t, f.parseDir(tree, "loc=beijing/ts_year=2021").Filter(), filter)
}

func TestStoredViewHasNoFileBesideADirectory(t *testing.T) {
	f := newEvolvedFixture(t, 1)
	f.alterTable(newAddField(identity, "loc"))
	f.insertRows("7,a,beijing,1608469830")
	f.storage.takeOpenedDirs()
	tree := f.openTree("t@stored")
	assert.Equal(t, []string{"ts_year=2021", Unpartitioned}, f.listNames(tree, "loc=beijing"))
	assert.False(t, f.hasDir(tree, "loc=hangzhou/unpartitioned"))
	assert.False(t, f.hasDir(f.openTree("t@stored"), "loc=shanghai"))
	f.walkFiles(tree, "", func(*Dir, string, File) {})
	assert.Empty(t, f.storage.takeOpenedDirs())
	assert.Equal(t, []int{7}, f.readSelectedIDs(f.parseDir(tree, "loc=beijing/unpartitioned")))
	assert.False(t, tree.IsWritable())
}

func TestListingReadsOnlyMatchingFilesOnce(t *testing.T) {
	f := newFixture(t, 2, newAddField(months, "ts"))
	f.insertRows("1,a,x,2021-01-01", "2,a,x,2021-01-02", "3,a,x,2021-02-01", "4,a,x,2021-02-02", "5,a,x,2021-03-07")
	f.walkFiles(f.openTree("t"), "", func(*Dir, string, File) {})
	f.alterTable(evolve.ReplaceField{Old: newTerm(months, "ts"), New: newTerm(days, "ts")})
	f.insertRows("6,a,x,2021-01-02")

	tree := f.openTree("t")
	assert.Len(t, f.listNames(tree, ""), 3)
	assert.Equal(t, []string{"ts_day=2021-03-07"}, f.listNames(tree, "ts_month=2021-03"), "bounds decide")
	assert.False(t, f.hasDir(tree, "ts_day=2021-02-09"))
	assert.Empty(t, f.storage.takeOpenedDirs())
	assert.Equal(t, []string{"ts_day=2021-01-01", "ts_day=2021-01-02"}, f.listNames(tree, "ts_month=2021-01"))
	assert.Equal(t, []string{"ts_month=2021-01"}, f.storage.takeOpenedDirs())
	assert.Len(t, f.listNames(f.openTree("t"), "ts_day=2021-01-02"), 2)
	assert.Empty(t, f.storage.takeOpenedDirs())
}

func TestListingOverCacheSizeFailsBeforeReading(t *testing.T) {
	f := newFixtureWithCache(t, 10, 2)
	f.insertRows("1,a,x,2021-01-01", "2,a,y,2021-01-02")
	f.alterTable(newAddField(identity, "loc"))
	_, err := f.parseDir(f.openTree("t"), "").List(t.Context())
	assert.ErrorIs(t, err, errkind.TooLarge)
	assert.Empty(t, f.storage.takeOpenedDirs())
	assert.Len(t, f.listNames(f.openTree("t@stored"), ""), 1)
}

func listKeyNames(tree *Tree) (names []string) {
	for _, key := range tree.Keys() {
		names = append(names, key.Name)
	}
	return names
}

func TestKeysFollowColumnRenamesAndReusedNames(t *testing.T) {
	f := newFixture(t, 2, newAddField(identity, "loc"))
	f.insertRows("1,ann,oslo,2021-01-01")
	require.NoError(t, tabletest.CreateTag(t.Context(), f.table, "before"))
	f.alterTable(evolve.RenameColumn{Column: evolve.Path{"loc"}, To: "city"})
	assert.Equal(t, idsByLeaf{"city=oslo": {1}}, f.readLeaves(f.openTree("t"), ""))

	tree, err := Open(t.Context(), f.editMetadata(`"name":"name"`, `"name":"loc"`, `"id":3,"name":"loc"`, `"id":3,"name":"first"`), View{})
	require.NoError(t, err)
	assert.Equal(t, idsByLeaf{"city=oslo": {1}}, f.readLeaves(tree, ""))
	assert.False(t, f.hasDir(tree, "loc=oslo"))
	assert.True(t, f.hasDir(tree, "loc=ann"))
	assert.Equal(t, idsByLeaf{"loc=oslo": {1}}, f.readLeaves(f.openTree("t@before"), ""))
}

func TestDuplicateKeyNamesGetIDSuffix(t *testing.T) {
	f := newFixture(t, 2, evolve.AddField{Term: newTerm(newTruncateTransform(10), "id"), Name: "p"})
	f.insertRows("11,ann,oslo,2021-01-01")
	f.alterTable(newDropField(newTruncateTransform(10), "id"), evolve.AddField{Term: newTerm(years, "ts"), Name: "p"})
	assert.Equal(t, idsByLeaf{"p_1000=10/p=2021": {11}}, f.readLeaves(f.openTree("t"), ""))
	assert.Equal(t, idsByLeaf{"p=10": {11}}, f.readLeaves(f.openTree("t@spec0"), ""))

	f.alterTable(evolve.AddField{Term: newTerm(newTruncateTransform(10), "id"), Name: "q"})
	assert.Equal(t, []string{"q", "p"}, listKeyNames(f.openTree("t")))

	// A reader would use the key's value as the column's.
	f.alterTable(evolve.AddColumn{Field: iceberg.NestedField{Name: "P", Type: types.String}})
	assert.Equal(t, []string{"q", "p_1001"}, listKeyNames(f.openTree("t")))
}

// editMetadata returns the table's state with replacements applied to its metadata JSON, to simulate other writers.
func (f *fixture) editMetadata(replacements ...string) *tableformat.State {
	text, err := json.Marshal(f.table.State().Metadata)
	require.NoError(f.t, err)
	changed := strings.NewReplacer(replacements...).Replace(string(text))
	require.NotEqual(f.t, string(text), changed)
	parsed, err := metadata.Parse([]byte(changed), nil)
	require.NoError(f.t, err)
	return &tableformat.State{
		Version:   &metadata.Version{Metadata: parsed, Storage: f.storage},
		Manifests: manifest.NewStore(nil).NewReader(f.storage, parsed), Scanner: scan.NewStore(nil).NewReader(f.storage, parsed),
	}
}

func TestUnknownTransformIsNotAPartitionKey(t *testing.T) {
	f := newFixture(t, 2)
	f.alterTable(newAddField(newBucketTransform(4), "id"))
	f.insertRows("1,ann,oslo,2021-01-01")
	f.alterTable(newDropField(newBucketTransform(4), "id"))
	state := f.editMetadata("bucket[4]", "zorder")
	for _, view := range []View{{}, {Stored: true}} {
		tree, err := Open(t.Context(), state, view)
		require.NoError(t, err)
		entries, err := f.parseDir(tree, "").List(t.Context())
		require.NoError(t, err)
		require.Len(t, entries, 1)
		assert.False(t, entries[0].IsDir)
		assert.Equal(t, []int{1}, f.readSelectedIDs(f.parseDir(tree, "")))
	}
	tree, err := Open(t.Context(), state, View{HasSpec: true})
	require.NoError(t, err)
	assert.Len(t, f.listNames(tree, ""), 1)
}

func TestDroppedColumnIsNotAPartitionKey(t *testing.T) {
	f := newFixture(t, 2, newAddField(newTruncateTransform(1), "loc"))
	f.insertRows("1,ann,oslo,2021-01-01")
	f.alterTable(newDropField(newTruncateTransform(1), "loc"), evolve.RenameColumn{Column: evolve.Path{"loc"}, To: "gone"})
	state := f.editMetadata(`"id":3,"name":"gone"`, `"id":5,"name":"gone"`, `"last-column-id":4`, `"last-column-id":5`)
	tree, err := Open(t.Context(), state, View{})
	require.NoError(t, err)
	assert.Empty(t, tree.Keys())
	assert.Len(t, f.listNames(tree, ""), 1)
	tree, err = Open(t.Context(), state, View{Stored: true})
	require.NoError(t, err)
	assert.Len(t, f.listNames(tree, f.listNames(tree, "")[0]), 1)
}

func TestTimeTravel(t *testing.T) {
	f := newFixture(t, 2, newAddField(identity, "loc"))
	f.insertRows("1,ann,oslo,2021-01-01")
	first, listed := f.table.State().Metadata.CurrentSnapshot(), f.openTree("t").Version()
	require.NoError(t, tabletest.CreateTag(t.Context(), f.table, "v1"))
	require.NoError(t, f.table.AlterMetadata(t.Context(), func(*tableformat.State) ([]table.Requirement, []table.Update, error) {
		return nil, []table.Update{table.NewSetSnapshotRefUpdate("audit", first.SnapshotID, table.BranchRef, 0, 0, 0)}, nil
	}))
	time.Sleep(2 * time.Millisecond)
	f.alterTable(newAddField(years, "ts"), evolve.RenameColumn{Column: evolve.Path{"name"}, To: "person"})
	f.insertRows("2,bo,rome,2022-01-01")

	formatTime := func(offset int64) string {
		return time.UnixMilli(first.TimestampMs + offset).UTC().Format("20060102T150405.000Z")
	}
	for _, ref := range []string{fmt.Sprint(first.SnapshotID), "v1", formatTime(0), formatTime(1), "hive@v1"} {
		tree := f.openTree("t@" + ref)
		assert.Equal(t, idsByLeaf{"loc=oslo": {1}}, f.readLeaves(tree, ""), ref)
		assert.Equal(t, "name", tree.Schema().Field(1).Name)
		assert.False(t, tree.IsWritable())
	}
	branch := f.openTree("t@audit")
	assert.Equal(t, idsByLeaf{"loc=oslo/ts_year=2021": {1}}, f.readLeaves(branch, ""))
	assert.Equal(t, "person", branch.Schema().Field(1).Name)
	assert.True(t, branch.IsWritable())
	assert.False(t, f.openTree("t@audit@stored").IsWritable())
	assert.Equal(t, idsByLeaf{"loc=oslo/ts_year=2021": {1}}, f.readLeaves(f.openTree("t@v1@spec1"), ""))
	assert.Len(t, f.listNames(f.openTree("t@29990101T000000Z"), ""), 2)
	for _, ref := range []string{"v2", "12", formatTime(-1), "spec9"} {
		_, err := f.tryOpenTree("t@" + ref)
		assert.ErrorIs(t, err, errkind.NotFound, ref)
	}

	reopened, err := OpenAt(t.Context(), f.table.State(), listed)
	require.NoError(t, err)
	assert.Equal(t, idsByLeaf{"loc=oslo": {1}}, f.readLeaves(reopened, ""))
}

func TestSplitNameParsesSuffixes(t *testing.T) {
	name, view, err := SplitName("t@hive@v1@spec2")
	require.NoError(t, err)
	assert.Equal(t, "t", name)
	assert.Equal(t, View{Ref: "v1", HasSpec: true, Spec: 2, Hive: true}, view)
	for _, invalid := range []string{"@hive", "t@", "t@a@b", "t@hive@hive", "t@stored@spec1", "t@spec1@spec2"} {
		_, _, err := SplitName(invalid)
		assert.ErrorIs(t, err, errkind.Invalid, invalid)
	}
	for name, expected := range map[string]bool{"v1": true, "special": true, "spec": true, "spec1": false, "hive": false, "12": false, "20211219T100000Z": false} {
		assert.Equal(t, expected, IsRefName(name), name)
	}
}

func TestViewPropertySetsDefaultView(t *testing.T) {
	f := newEvolvedFixture(t, 2)
	f.alterTable(evolve.SetProperty{Key: ViewProperty, Value: "spec1@hive"})
	for _, name := range []string{"t", "t@main"} {
		assert.Equal(t, []string{"loc"}, listKeyNames(f.openTree(name)))
		f.walkFiles(f.openTree(name), "", func(_ *Dir, _ string, file File) { assert.Equal(t, []int{3}, file.Selection.OmittedFieldIDs) })
	}
	assert.Len(t, f.openTree("t@spec2").Keys(), 2)

	f.alterTable(evolve.SetProperty{Key: ViewProperty, Value: "spec9"})
	_, err := f.tryOpenTree("t")
	assert.ErrorIs(t, err, errkind.Unsupported)
	assert.NotErrorIs(t, err, errkind.NotFound)
	assert.NotEmpty(t, f.listNames(f.openTree("t@stored"), ""))
}

func TestDuplicateStoredNamesAreAllListed(t *testing.T) {
	f := newFixture(t, 2)
	f.insertRows("1,ann,oslo,2021-01-01")
	var original *datafile.File
	var name string
	f.walkFiles(f.openTree("t"), "", func(_ *Dir, listed string, file File) { original, name = file.Selection.Task.File, listed })
	assert.Equal(t, getBaseName(original.Path), name, "an untouched file keeps its name")

	var files []*datafile.File
	for _, path := range []string{original.Path, original.Path, "/a/" + name, "/a/000000_0", "/b/000000_0", "/a/_x=y:z.parquet", "/a/."} {
		file := *original
		file.Path = path
		files = append(files, &file)
	}
	state := f.table.State()
	snapshot := *state.Metadata.CurrentSnapshot()
	var entries []manifest.Entry
	for _, file := range files {
		entries = append(entries, manifest.Entry{Status: iceberg.EntryStatusADDED, File: file})
	}
	written, err := state.Manifests.WriteManifest(t.Context(), t.TempDir()+"/m.avro", snapshot.SnapshotID, 0, iceberg.ManifestContentData, entries)
	require.NoError(t, err)
	recorded := snapshot.ManifestList
	snapshot.ManifestList = t.TempDir() + "/list.avro"
	_, err = state.Manifests.WriteList(t.Context(), &snapshot, []manifest.Manifest{written})
	require.NoError(t, err)

	tree, err := Open(t.Context(), f.editMetadata(recorded, snapshot.ManifestList), View{})
	require.NoError(t, err)
	names := map[string]bool{}
	f.walkFiles(tree, "", func(_ *Dir, name string, _ File) {
		assert.Regexp(t, `^[0-9a-z][-\w.]*\.parquet$`, name)
		names[name] = true
	})
	assert.Len(t, names, len(files))
}
