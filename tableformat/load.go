package tableformat

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/commit"
	"icefs/tableformat/fanout"
	"icefs/tableformat/format/parquet"
	"icefs/tableformat/input"
	"icefs/tableformat/partition"
	"icefs/tableformat/storage"
)

// LoadOptions configure the conversion of an input.
type LoadOptions struct {
	Format input.Format
	// PartitionFilter has the partition values of the target directory.
	PartitionFilter partition.Filter
	// IsUpsert lets the input lack any column. Only a rewrite.Upsert can then commit it.
	IsUpsert bool
	// KeyFieldIDs are columns of an upsert that fail the input as soon as a row has no value in one.
	KeyFieldIDs []int
	// Settings override the table's properties for reading the input.
	Settings iceberg.Properties
	// SchemaChange, if set, has the schema of the data files. Only a Write with the same one can commit them.
	SchemaChange *SchemaChange
	// DiscardsFiles stores no data file, so the result must only be counted.
	DiscardsFiles bool
	// Reject is as in input.Target. OnDiscardRows, if set, is called when the rows so far turn out to be loaded already.
	Reject        func(input.RejectedRow) error
	OnDiscardRows func()
	// GetPrevious, if set, is called after the table has been refreshed. See input.Target for these functions.
	GetPrevious       func(context.Context) (input.PreviousLoad, error)
	ChecksEveryWrite  func() bool
	IgnoresCloseError func() bool
}

// OverrideProperties returns a copy of properties with the entries of overrides.
func OverrideProperties(properties, overrides iceberg.Properties) iceberg.Properties {
	combined := iceberg.Properties{}
	maps.Copy(combined, properties)
	maps.Copy(combined, overrides)
	return combined
}

// Load converts text to data files as it is written.
type Load struct {
	sink   *stagingSink
	stream input.Stream
}

// NewLoad starts a load in a streaming format. ctx must remain valid until Finish or Abort.
func (t *Table) NewLoad(ctx context.Context, options LoadOptions) (*Load, error) {
	s, err := t.newStagingSink(ctx, options)
	if err != nil {
		return nil, err
	}
	return &Load{sink: s, stream: input.NewStream(ctx, options.Format, s.target, s)}, nil
}

func (l *Load) Write(p []byte) (int, error) { return l.stream.Write(p) }

// Finish ends the input. If it fails, no file is left.
func (l *Load) Finish() (*StagedFiles, error) { return l.sink.finish(l.stream.Close()) }

// Abort deletes the files that have been written. It does nothing after Finish.
func (l *Load) Abort() {
	if l.sink.isEnded.CompareAndSwap(false, true) {
		l.stream.Abort()
		l.sink.writer.Abort()
	}
}

// LoadFile converts a whole file of any format to data files. If it fails, none is left.
func (t *Table) LoadFile(ctx context.Context, f *os.File, options LoadOptions) (*StagedFiles, error) {
	s, err := t.newStagingSink(ctx, options)
	if err != nil {
		return nil, err
	}
	return s.finish(input.ReadFile(ctx, f, options.Format, s.target, s))
}

// stagingSink writes the batches of one input to data files.
type stagingSink struct {
	options             LoadOptions
	target              input.Target
	newWriter           func() (*fanout.Writer, error)
	writer              *fanout.Writer
	upsert              *upsertInput // nil for other writes
	result              *StagedFiles
	hasBatches, isEnded atomic.Bool
}

var _ input.TextSink = (*stagingSink)(nil)

func (t *Table) newStagingSink(ctx context.Context, options LoadOptions) (*stagingSink, error) {
	pathState := t.State()
	state, err := t.RefreshForWrite(ctx)
	if err != nil {
		return nil, err
	}
	if err := commit.CheckSameTable(pathState.Metadata, state.Metadata); err != nil && len(options.PartitionFilter) > 0 {
		return nil, err
	}
	result := &StagedFiles{SchemaChange: options.SchemaChange, baseMetadata: state.Metadata, storage: state.Storage, startedAt: time.Now()}
	update, err := t.applySchemaChange(state, options.SchemaChange)
	if err != nil {
		return nil, err
	}
	state, result.metadata = update.State, update.State.Metadata
	schema := state.Metadata.CurrentSchema()
	if err := input.CheckInsertable(schema); err != nil {
		return nil, err
	}
	config := t.NewWriterConfig(state, schema)
	// Only new rows are checked, since rows that another engine wrote must remain rewritable.
	config.CheckPartition = config.Spec.CheckDirectoryNames
	if options.DiscardsFiles {
		config.Storage = storage.DiscardWrites(config.Storage)
		result.storage = config.Storage
	}
	s := &stagingSink{
		options: options, result: result,
		target: input.Target{
			Schema: schema, Spec: config.Spec, Properties: OverrideProperties(config.Properties, options.Settings),
			ChecksEveryWrite: options.ChecksEveryWrite, IgnoresCloseError: options.IgnoresCloseError,
			SpillDir: config.SpillDir, Reject: options.Reject,
		},
		newWriter: func() (*fanout.Writer, error) { return fanout.New(ctx, config) },
	}
	if options.IsUpsert {
		s.upsert = newUpsertInput(schema)
		s.target.ReportSupplied, s.target.ReportOmitted = s.upsert.markSupplied, s.upsert.markOmitted
	}
	if s.target.Path, err = state.RebindFilter(options.PartitionFilter); err != nil {
		return nil, err
	}
	if options.GetPrevious != nil {
		if s.target.Previous, err = options.GetPrevious(ctx); err != nil {
			return nil, err
		}
	}
	s.writer, err = s.newWriter()
	return s, err
}

// NewWriterConfig returns the configuration for writing data files with schema and the current spec of state.
func (t *Table) NewWriterConfig(state *State, schema *iceberg.Schema) fanout.Config {
	return fanout.Config{
		Storage:    state.Storage,
		Location:   state.Metadata.Location(),
		Properties: state.Metadata.Properties(),
		Schema:     schema,
		Spec:       state.BindCurrentSpec(),
		SpillDir:   t.warehouse.options.SpillDir,
	}
}

func (s *stagingSink) Write(batchIndex int, b *batch.Batch) error {
	s.hasBatches.Store(true)
	for _, id := range s.options.KeyFieldIDs {
		if key := b.FindLeaf(s.target.Schema, id); key != nil && slices.Contains(key.Nulls, true) {
			name, _ := s.target.Schema.FindColumnName(id)
			return errkind.Invalid.Errorf("the input lacks the key column %q, or a row has no value in it", name)
		}
	}
	if s.upsert != nil {
		b = s.upsert.recordBatch(b)
	}
	return s.writer.Write(batchIndex, b)
}

func (s *stagingSink) DiscardRows() error {
	if s.options.OnDiscardRows != nil {
		s.options.OnDiscardRows()
	}
	writer, err := s.newWriter()
	if err == nil {
		s.writer.Abort()
		s.writer = writer
	}
	return err
}

func (s *stagingSink) SetTextSummary(summary input.TextSummary) { s.result.TextSummary = &summary }

func (s *stagingSink) SetFirstRowsHash(hash string) { s.result.FirstRowsHash = hash }

// CopyChunks copies the column chunks of a Parquet input without decoding them.
func (s *stagingSink) CopyChunks(r *parquet.Reader, unchanged []*parquet.Field, read fanout.RowGroupReader) (bool, error) {
	if s.upsert != nil {
		return false, nil
	}
	s.hasBatches.Store(true)
	return s.writer.CopyChunks(r, unchanged, read)
}

// finish takes the error of reading the input.
func (s *stagingSink) finish(err error) (*StagedFiles, error) {
	if s.isEnded.Swap(true) {
		return nil, errors.New("the load has already ended")
	}
	if err == nil && s.upsert != nil {
		s.result.SuppliedColumns, err = s.upsert.listSuppliedColumns()
	}
	if err == nil {
		s.result.Files, err = s.writer.Close()
	}
	if err != nil {
		s.writer.Abort()
		return nil, err
	}
	s.result.IsBlank = !s.hasBatches.Load()
	return s.result, nil
}
