// Package tabletest has a table fixture for the tests of tableformat and its subpackages.
package tabletest

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"icefs/cache"
	"icefs/tableformat"
	"icefs/tableformat/batch"
	"icefs/tableformat/catalog"
	"icefs/tableformat/catalog/hadoop"
	"icefs/tableformat/commit"
	"icefs/tableformat/datafile"
	"icefs/tableformat/evolve"
	"icefs/tableformat/format/text"
	"icefs/tableformat/input"
	"icefs/tableformat/metadata"
	"icefs/tableformat/partition"
	"icefs/tableformat/rewrite"
	"icefs/tableformat/scan"
	"icefs/tableformat/storage"
	_ "icefs/tableformat/storage/local"
	"icefs/tableformat/tablestate"
	"icefs/test/must"
)

// Fixture is one client of the table db.t (id long, kind string, region string) in a Hadoop catalog.
type Fixture struct {
	testing.TB
	Table        *tableformat.Table
	WarehouseDir string
	Storage      *HookedStorage
	Cache        *cache.Store
}

var TableName = catalog.Name{"db", "t"}

// NewFixture creates the table, partitioned by the identity of some columns.
func NewFixture(t testing.TB, format int, properties iceberg.Properties, partitionBy ...string) *Fixture {
	store := must.Get(cache.Open(t.TempDir(), 1<<30))
	t.Cleanup(func() { store.Close() })
	f := &Fixture{TB: t, WarehouseDir: filepath.Join(t.TempDir(), "ware house"), Cache: store}
	w := f.NewWarehouse()
	require.NoError(f, w.Catalog().CreateNamespace(t.Context(), TableName.Parent()))
	f.Table = must.Get(w.CreateTable(t.Context(), TableName, NewDefinition(format, properties, partitionBy...)))
	return f
}

func NewDefinition(format int, properties iceberg.Properties, partitionBy ...string) metadata.TableDefinition {
	all := iceberg.Properties{"format-version": strconv.Itoa(format)}
	maps.Copy(all, properties)
	var fields []evolve.AddField
	for _, column := range partitionBy {
		fields = append(fields, evolve.AddField{Term: NewIdentityTerm(column)})
	}
	schema, spec, err := evolve.Define([]iceberg.NestedField{
		{Name: "id", Type: iceberg.PrimitiveTypes.Int64},
		{Name: "kind", Type: iceberg.PrimitiveTypes.String},
		{Name: "region", Type: iceberg.PrimitiveTypes.String},
	}, fields, all)
	return must.Get(metadata.TableDefinition{Schema: schema, Spec: spec, Properties: all}, err)
}

func NewIdentityTerm(column string) evolve.Term {
	return evolve.Term{Transform: iceberg.IdentityTransform{}, Column: evolve.Path{column}}
}

func (f *Fixture) NewWarehouse() *tableformat.Warehouse {
	f.Storage = &HookedStorage{Storage: storage.New(nil, f.Cache)}
	return tableformat.NewWarehouse(hadoop.New(f.Storage, f.WarehouseDir), f.Cache, tableformat.WarehouseOptions{SpillDir: f.TempDir()})
}

// OpenOtherClient opens the same table in a new Warehouse, as another process would.
func (f *Fixture) OpenOtherClient() *Fixture {
	other := *f
	other.Table = must.Get(other.NewWarehouse().OpenTable(f.Context(), TableName))
	return &other
}

// Reopen replaces f.Table with the same table in a new Warehouse.
func (f *Fixture) Reopen(tableCatalog catalog.Catalog, isReadOnly bool) {
	warehouse := tableformat.NewWarehouse(tableCatalog, f.Cache, tableformat.WarehouseOptions{SpillDir: f.TempDir(), ReadOnly: isReadOnly})
	f.Table = must.Get(warehouse.OpenTable(f.Context(), TableName))
}

func ForEachFormatVersion(t *testing.T, minVersion int, test func(t *testing.T, format int)) {
	for format := minVersion; format <= 3; format++ {
		t.Run(fmt.Sprint("v", format), func(t *testing.T) { test(t, format) })
	}
}

func (f *Fixture) Refresh() *tableformat.State { return must.Get(f.Table.Refresh(f.Context())) }

func (f *Fixture) GetCurrentSnapshot() *table.Snapshot { return f.Refresh().Metadata.CurrentSnapshot() }

func (f *Fixture) Alter(edits ...evolve.Edit) {
	f.Helper()
	require.NoError(f, f.Table.AlterMetadata(f.Context(), func(state *tableformat.State) ([]table.Requirement, []table.Update, error) {
		return evolve.Plan(state.Metadata, edits)
	}))
}

func (f *Fixture) StageText(content string) (*tableformat.StagedFiles, error) {
	format, _ := input.GetFormat("rows.csv")
	load, err := f.Table.NewLoad(f.Context(), tableformat.LoadOptions{Format: format})
	if err != nil {
		return nil, err
	}
	if _, err := load.Write([]byte(content)); err != nil {
		load.Abort()
		return nil, err
	}
	return load.Finish()
}

func FormatCSV(rows string) string {
	return strings.Join(append([]string{"id,kind,region"}, strings.Fields(rows)...), "\n") + "\n"
}

// StageRows converts rows such as "1,A,us 2,B,eu".
func (f *Fixture) StageRows(rows string) []*tableformat.StagedFiles {
	return []*tableformat.StagedFiles{must.Get(f.StageText(FormatCSV(rows)))}
}

func (f *Fixture) InsertRows(rows string) commit.Result {
	return must.Get(f.Table.Commit(f.Context(), tableformat.Write{Inputs: f.StageRows(rows)}))
}

func (f *Fixture) BuildIdentityKeys(columns ...string) []partition.Field {
	var keys []partition.Field
	for _, name := range columns {
		column, _ := f.Table.State().Metadata.CurrentSchema().FindFieldByName(name)
		keys = append(keys, partition.Field{Name: name, SourceID: column.ID, Source: column.Type, Transform: iceberg.IdentityTransform{}})
	}
	return keys
}

// ParseFilter parses a path such as "kind=A/region=us".
func (f *Fixture) ParseFilter(path string) partition.Filter {
	var filter partition.Filter
	for segment := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		column, value, _ := strings.Cut(segment, "=")
		key := f.BuildIdentityKeys(column)[0]
		filter = append(filter, partition.Term{Field: key, Value: must.Get(text.Parse(key.Source, value))})
	}
	return filter
}

func (f *Fixture) ListTasks() []datafile.Task {
	var tasks []datafile.Task
	require.NoError(f, f.Refresh().ForEachTask(f.Context(), tablestate.PartitionFilters{nil}, func(task datafile.Task) error {
		tasks = append(tasks, task)
		return nil
	}))
	return tasks
}

func (f *Fixture) ListLiveFiles() (files []*datafile.File) {
	require.NoError(f, f.Refresh().ForEachLiveFile(f.Context(), func(file *datafile.File) error {
		files = append(files, file)
		return nil
	}))
	return files
}

// FindTaskWithID returns the data file that holds the row with an id.
func (f *Fixture) FindTaskWithID(id int) datafile.Task {
	state := f.Refresh()
	for _, task := range f.ListTasks() {
		if must.Get(state.Scanner.CountMatchingRows(f.Context(), task.File, state.Metadata.CurrentSchema(), f.ParseFilter(fmt.Sprint("id=", id)))) > 0 {
			return task
		}
	}
	panic(fmt.Sprint("no file has id ", id))
}

// readColumns returns the live rows, ordered by their first column.
func (f *Fixture) readColumns(schema *iceberg.Schema) string {
	var rows []string
	for _, task := range f.ListTasks() {
		require.NoError(f, f.Table.State().Scanner.ScanRows(f.Context(), scan.Selection{Task: task, Schema: schema}, func(b *batch.Batch) error {
			lines, err := text.NewEncoder(text.CSV, schema, nil).AppendRows(nil, b)
			rows = append(rows, strings.Fields(string(lines))...)
			return err
		}))
	}
	return JoinSortedByID(rows)
}

func JoinSortedByID(rows []string) string {
	padded := func(row string) string { return strings.Repeat("0", 9-strings.IndexByte(row, ',')) + row }
	slices.SortFunc(rows, func(a, b string) int { return strings.Compare(padded(a), padded(b)) })
	return strings.Join(rows, " ")
}

func (f *Fixture) ReadRows() string { return f.readColumns(f.Refresh().Metadata.CurrentSchema()) }

// ReadLineage returns id, row id and last updated sequence number for each row.
func (f *Fixture) ReadLineage() string {
	return f.readColumns(iceberg.NewSchema(0, f.Refresh().Metadata.CurrentSchema().Field(0), iceberg.RowID(), iceberg.LastUpdatedSequenceNumber()))
}

// RunBeforePublish runs action once, just before f publishes its next metadata file.
func (f *Fixture) RunBeforePublish(action func()) {
	var done atomic.Bool
	f.Storage.SetHook(func(call StorageCall, proceed func() error) error {
		if call.Method == "Publish" && !done.Swap(true) {
			action()
		}
		return proceed()
	})
}

func (f *Fixture) Overwrite(rows string, keys ...string) commit.Result {
	return must.Get(f.Table.Commit(f.Context(), tableformat.Write{Inputs: f.StageRows(rows), Overwrite: rewrite.Overwrite{Mode: rewrite.OverwritePartitions, Keys: f.BuildIdentityKeys(keys...)}}))
}

// NewTimeFixture creates the table (id, kind, ts), partitioned by fields such as "day(ts)" and "kind".
func NewTimeFixture(t testing.TB, format int, properties iceberg.Properties, timeType iceberg.Type, fields ...string) *Fixture {
	f := NewFixture(t, format, properties)
	f.Alter(evolve.DropColumn{Column: evolve.Path{"region"}}, evolve.AddColumn{Field: iceberg.NestedField{Name: "ts", Type: timeType}})
	for _, field := range fields {
		f.Alter(evolve.AddField{Term: ParseTerm(field)})
	}
	return f
}

func ParseTerm(field string) evolve.Term {
	transform, column, hasTransform := strings.Cut(strings.TrimSuffix(field, ")"), "(")
	if !hasTransform {
		return NewIdentityTerm(field)
	}
	return evolve.Term{Transform: must.Get(iceberg.ParseTransform(transform)), Column: evolve.Path{column}}
}

func (f *Fixture) StageTimeRows(rows string) []*tableformat.StagedFiles {
	return []*tableformat.StagedFiles{must.Get(f.StageText("id,kind,ts\n" + strings.Join(strings.Fields(rows), "\n") + "\n"))}
}

func (f *Fixture) InsertTimeRows(rows string) {
	must.Get(f.Table.Commit(f.Context(), tableformat.Write{Inputs: f.StageTimeRows(rows)}))
}

func (f *Fixture) AddPartitionField(column string) {
	f.Alter(evolve.AddField{Term: NewIdentityTerm(column)})
}

func (f *Fixture) Compact(path string) commit.Result {
	f.Helper()
	result, err := rewrite.Compact(f.Context(), f.Table, f.ParseFilter(path))
	require.NoError(f, err)
	return result
}
