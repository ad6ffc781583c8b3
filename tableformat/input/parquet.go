package input

import (
	"context"
	"io"
	"os"
	"slices"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
	"icefs/tableformat/format/parquet"
	"icefs/tableformat/storage"
)

const parquetMagic = "PAR1"

// parquetFormat is a Parquet file from any writer. Its field ids are ignored.
type parquetFormat struct{}

// chunkCopier is a sink that can copy a file's column chunks without re-encoding. unchanged has, for
// each table column, the file's column if it needs no conversion, or else nil.
type chunkCopier interface {
	CopyChunks(r *parquet.Reader, unchanged []*parquet.Field, read func(group int, yield func(*batch.Batch) error) error) (bool, error)
}

func (parquetFormat) read(ctx context.Context, file *io.SectionReader, t *boundTarget, sink batch.Sink) error {
	reader, err := parquet.OpenInput(ctx, file, file.Size())
	if err != nil {
		return classifyAsInvalid(err)
	}
	if t.SpillDir != "" {
		reader.CreateSpillFile = func() (*os.File, error) { return storage.CreateUnlinkedTemp(t.SpillDir) }
	}
	writer := readWriterMetadata(reader.Metadata())
	if err := writer.checkPandasIndex(reader.Fields()); err != nil {
		return classifyAsInvalid(err)
	}
	source := parquetFile{Reader: reader, fields: slices.Clone(reader.Fields())}
	f, err := t.newColumnarReader(source, describeParquetFields(source.fields, writer))
	if err != nil {
		return err
	}
	if sink, ok := sink.(FingerprintSink); ok {
		if err := reportFirstRowGroupHash(file, reader, sink); err != nil {
			return err
		}
	}
	if sink, ok := sink.(chunkCopier); ok && reader.Metadata().NumRows > 0 {
		isCopied, err := sink.CopyChunks(reader, source.getUnchangedColumns(f.plan), func(group int, yield func(*batch.Batch) error) error {
			return f.readGroup(ctx, group, yield)
		})
		if isCopied || err != nil {
			return err
		}
	}
	return f.sendAll(ctx, sink)
}

func (parquetFormat) infer(ctx context.Context, file *io.SectionReader) ([]iceberg.NestedField, error) {
	reader, err := parquet.OpenInput(ctx, file, file.Size())
	if err != nil {
		return nil, classifyAsInvalid(err)
	}
	return inferFields("", describeParquetFields(slices.Clone(reader.Fields()), writerMetadata{}))
}

// parquetFile is a columnarFile. fields are the reader's, with the options that the table's types need.
type parquetFile struct {
	*parquet.Reader
	fields []parquet.Field
}

func (f parquetFile) GetGroupCount() int          { return f.RowGroupCount() }
func (f parquetFile) GetRowCount(group int) int64 { return f.Metadata().RowGroups[group].NumRows }

func (f parquetFile) ReadGroup(ctx context.Context, group int, yield func(*batch.Batch) error) error {
	return f.ReadRowGroup(ctx, group, f.fields, yield)
}

// getUnchangedColumns returns, for each field of the table, the file's column if it needs no conversion.
func (f parquetFile) getUnchangedColumns(plan *columnPlan) []*parquet.Field {
	columns := make([]*parquet.Field, len(plan.children))
	for i, child := range plan.children {
		if child.isIdentity() {
			columns[i] = &f.fields[plan.fileColumns[i]]
		}
	}
	return columns
}

// describeParquetFields returns the columns of fields. It sets read options in fields, as selectNanos does later.
func describeParquetFields(fields []parquet.Field, writer writerMetadata) []fileColumn {
	columns := make([]fileColumn, len(fields))
	for i := range fields {
		field := &fields[i]
		field.Children = slices.Clone(field.Children)
		columns[i] = fileColumn{
			name: field.Name, dataType: field.Type, children: describeParquetFields(field.Children, writer),
			readError: field.ReadError, calendar: writer.getCalendar(*field),
		}
		if field.IsInt96 {
			field.RequireExact = true
			columns[i].selectNanos = func() iceberg.Type {
				field.Type = iceberg.TimestampTzNsType{}
				return field.Type
			}
		}
	}
	return columns
}
