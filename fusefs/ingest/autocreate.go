package ingest

import (
	"cmp"
	"context"
	"os"
	"slices"
	"sync/atomic"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/control"
	"icefs/fusefs/catalogcache"
	"icefs/layout"
	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/evolve"
	"icefs/tableformat/input"
	"icefs/tableformat/metadata"
	"icefs/tableformat/partition"
	"icefs/tableformat/predicate"
	"icefs/tableformat/rewrite"
)

// ErrIsNamespace is returned by CheckCanBecomeTable.
var ErrIsNamespace = errkind.NotPermitted.Errorf("this is a namespace, and data goes in a table: " +
	"make a new directory in a namespace and copy the file into that")

// CreateOptions describe a table that is created on request: its directory need not exist,
// its path keys get types, and CommitOptions.KeyColumns are its identifier fields.
type CreateOptions struct {
	// PartitionFields, unless nil, replace the identity partitions on the path keys.
	PartitionFields []evolve.AddField
}

// CheckCanBecomeTable fails for a namespace that is top-level or not empty.
func (in *Ingester) CheckCanBecomeTable(ctx context.Context) error {
	if len(in.Entry.Name) < 2 {
		return ErrIsNamespace
	}
	children, err := in.Entry.ListChildren(ctx)
	// The listing fails, or has data/ and metadata/, if it overlaps another file's CreateTable.
	// IsPendingTable must be read before Resolve, which clears it once the table exists.
	if err == nil && len(children) == 0 || in.Entry.IsPendingTable() {
		return nil
	}
	if object, _ := in.Entry.Resolve(ctx); object.Table != nil {
		return nil
	}
	return cmp.Or(err, ErrIsNamespace)
}

// resolveForCreate is ResolveForInsert that accepts a missing directory if options.Create is set.
func (t Target) resolveForCreate(ctx context.Context, options CommitOptions) (_ ResolvedDir, hasDirectory bool, err error) {
	entry := t.Ingester.Entry
	if options.Create != nil {
		if object, err := entry.Resolve(ctx); err == nil && object == (catalogcache.Object{}) {
			return ResolvedDir{}, false, entry.Cache.CheckWritable()
		}
	}
	resolved, err := t.ResolveForInsert(ctx)
	return resolved, true, err
}

// createTableIfMissing returns a zero Preview if the table exists. A dry run stops before the table is created.
func createTableIfMissing(ctx context.Context, target Target, files []*InputFile, options CommitOptions) (preview Preview, err error) {
	in := target.Ingester
	in.createMu.Lock()
	defer in.createMu.Unlock()
	resolved, hasDirectory, err := target.resolveForCreate(ctx, options)
	if err != nil || resolved.Table != nil {
		return preview, err
	}
	if files[0].isStreamed() {
		return preview, target.newNotTableError()
	}
	var properties iceberg.Properties
	if hasDirectory {
		if properties, err = in.ReadPendingProperties(); err != nil {
			return preview, err
		}
	}
	definition, err := inferDefinition(ctx, files, properties, options)
	if err != nil {
		return preview, err
	}
	// An invalid file must not leave an empty table, and dropping one could take another writer's rows.
	if preview, err = checkNewTableAccepts(ctx, target, definition, files, options); err != nil || options.IsDryRun {
		return preview, err
	}
	if err := context.Cause(ctx); err != nil {
		return preview, err
	}
	if err := in.createTable(context.WithoutCancel(ctx), definition, hasDirectory); err != nil {
		return preview, err
	}
	in.RemovePendingProperties()
	return preview, nil
}

// createTable also succeeds if another writer has created the table.
func (in *Ingester) createTable(ctx context.Context, definition metadata.TableDefinition, hasDirectory bool) error {
	if hasDirectory {
		return in.Entry.CreateTable(ctx, definition)
	}
	defer in.Entry.Cache.Invalidate()
	if _, err := in.Entry.Cache.Warehouse.CreateTable(ctx, in.Entry.Name, definition); errkind.GetKind(err) != errkind.Exists {
		return err
	}
	return nil
}

// inferDefinition takes the columns from all files, and by default the partition fields from their paths.
func inferDefinition(ctx context.Context, files []*InputFile, properties iceberg.Properties,
	options CommitOptions) (definition metadata.TableDefinition, err error) {
	var sources []input.Source
	var keys []string
	var fields []evolve.AddField
	for _, f := range files {
		source := f.newInferenceSource(options.Name)
		for _, segment := range f.Target.Partition {
			key, rawValue, _ := layout.SplitSegment(segment)
			value, _ := partition.Field{Transform: iceberg.IdentityTransform{}, Source: iceberg.StringType{}}.ParseDirectoryValue(rawValue, nil)
			source.Path = append(source.Path, input.PathValue{Key: key, Value: value.Bytes()})
			if !slices.Contains(keys, key) {
				keys = append(keys, key)
				fields = append(fields, evolve.AddField{Term: evolve.Term{Transform: iceberg.IdentityTransform{}, Column: evolve.Path{key}}})
			}
		}
		sources = append(sources, source)
	}
	schema, err := input.InferTableSchema(ctx, sources, input.InferOptions{
		Properties:      tableformat.OverrideProperties(properties, files[0].Settings),
		InfersPathTypes: options.Create != nil, SkipsInvalidRows: files[0].Rejects != nil,
	})
	if err != nil {
		return definition, err
	}
	var identifiers []evolve.Path
	if options.Create != nil {
		for _, name := range options.KeyColumns {
			identifiers = append(identifiers, evolve.Path{name})
		}
		if options.Create.PartitionFields != nil {
			fields = options.Create.PartitionFields
		}
	}
	definition.Properties = properties
	if definition.Schema, definition.Spec, err = evolve.Define(schema.Fields(), fields, properties); err == nil {
		definition.Schema, err = evolve.DefineIdentifierFields(definition.Schema, identifiers)
	}
	return definition, err
}

// checkNewTableAccepts fails if the table would be created and then refuse the commit of files.
func checkNewTableAccepts(ctx context.Context, target Target, definition metadata.TableDefinition, files []*InputFile,
	options CommitOptions) (preview Preview, err error) {
	if target.Mode == ModeOverwrite && definition.Spec.IsUnpartitioned() {
		return preview, AddRemedy(tableformat.ErrNoPartitionKeys)
	}
	m, err := metadata.New(target.Ingester.Entry.Path, definition)
	if err == nil {
		err = checkRowSelection(target, m, options)
	}
	if err != nil {
		return preview, err
	}
	rows := rewrite.InputRows{Schema: m.CurrentSchema(), ReadBatches: func(sink batch.Sink) error {
		for _, f := range files {
			if err := f.readRows(ctx, m, sink); err != nil {
				return f.addPathToError(options.Name, err)
			}
		}
		return nil
	}}
	var counter countingSink
	if err := rows.ReadBatches(&counter); err != nil {
		return preview, err
	}
	rows.RowCount, rows.MemoryBytes = counter.rowCount.Load(), counter.memoryBytes.Load()
	preview = Preview{Schema: rows.Schema, Spec: m.PartitionSpec(), ValidRowCount: rows.RowCount, IsNewTable: true}
	switch err = checkRejectedRows(target, files, rows.RowCount); {
	case err != nil:
	case target.isUpsert():
		err = rows.CheckUniqueKeys(ctx, options.KeyColumns, target.Ingester.Entry.Cache.StateDir)
	case options.Where != "":
		var where predicate.Predicate
		if where, err = control.ParsePredicate(options.Where, m); err == nil {
			err = rows.CheckAllMatch(where)
		}
	}
	return preview, err
}

// readRows reads the file as if into a table with metadata m.
func (f *InputFile) readRows(ctx context.Context, m table.Metadata, sink batch.Sink) error {
	schema := m.CurrentSchema()
	path, err := layout.ParsePath(schema, f.Target.Partition)
	if err != nil {
		return err
	}
	return f.WithContent(func(content *os.File) error {
		return input.ReadFile(ctx, content, f.Format, input.Target{
			Schema: schema, Spec: partition.Bind(m.PartitionSpec(), schema), Path: path,
			Properties: tableformat.OverrideProperties(m.Properties(), f.Settings), Reject: f.startRejecting(),
		}, sink)
	})
}

type countingSink struct{ rowCount, memoryBytes atomic.Int64 }

func (s *countingSink) Write(_ int, b *batch.Batch) error {
	s.rowCount.Add(int64(b.Len))
	s.memoryBytes.Add(int64(b.Size()))
	return nil
}
