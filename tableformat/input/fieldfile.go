package input

import (
	"context"
	"slices"
	"sync"

	"github.com/apache/iceberg-go"
	"github.com/zeebo/xxh3"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/filefield"
	"icefs/tableformat/format/text"
)

// fieldReader is an orc.Reader or an avro.Reader.
type fieldReader interface {
	Fields() []filefield.Field
	GetGroupCount() int
	GetRowCount(group int) int64
	EstimateReadMemory(group int) int
	ReadGroup(ctx context.Context, group int, fields []filefield.Field, yield func(*batch.Batch) error) error
}

// fieldFile is the columnarFile of a fieldReader.
type fieldFile struct {
	fieldReader
	// fields are the reader's, with the types that the table needs.
	fields  []filefield.Field
	columns []fileColumn

	// fingerprintSink, if set, receives the hash of the first row.
	fingerprintSink FingerprintSink
	fingerprintOnce sync.Once
}

func newFieldFile(reader fieldReader, getCalendar func(filefield.Field) calendarKind) *fieldFile {
	fields := slices.Clone(reader.Fields())
	return &fieldFile{fieldReader: reader, fields: fields, columns: describeFields(fields, getCalendar)}
}

// describeFields returns the columns of fields. Their selectNanos changes fields.
func describeFields(fields []filefield.Field, getCalendar func(filefield.Field) calendarKind) []fileColumn {
	columns := make([]fileColumn, len(fields))
	for i := range fields {
		field := &fields[i]
		field.Children = slices.Clone(field.Children)
		columns[i] = fileColumn{
			name: field.Name, dataType: field.Type, children: describeFields(field.Children, getCalendar), readError: field.ReadError,
			calendar: getCalendar(*field),
		}
		if field.HasNanos {
			columns[i].selectNanos = func() iceberg.Type {
				if isInstant(field.Type) {
					field.Type = iceberg.TimestampTzNsType{}
				} else {
					field.Type = iceberg.TimestampNsType{}
				}
				return field.Type
			}
		}
	}
	return columns
}

func (f *fieldFile) sendRows(ctx context.Context, t *boundTarget, sink batch.Sink) error {
	if len(f.columns) == 0 {
		if f.GetGroupCount() > 0 && f.GetRowCount(0) > 0 {
			return errkind.Invalid.Errorf("the file has rows but no columns")
		}
		return nil // Hive and Spark write such a file for an empty result.
	}
	reader, err := t.newColumnarReader(f, f.columns)
	if err != nil {
		return err
	}
	f.fingerprintSink, _ = sink.(FingerprintSink)
	return reader.sendAll(ctx, sink)
}

func (f *fieldFile) ReadGroup(ctx context.Context, group int, yield func(*batch.Batch) error) error {
	return f.fieldReader.ReadGroup(ctx, group, f.fields, func(b *batch.Batch) error {
		if group == 0 && f.fingerprintSink != nil {
			f.fingerprintOnce.Do(func() { f.fingerprintSink.SetFirstRowsHash(hashFirstRow(b)) })
		}
		return yield(b)
	})
}

// hashFirstRow hashes values rather than stored bytes, which depend on the rows that follow.
func hashFirstRow(b *batch.Batch) string {
	var formatted []byte
	for _, column := range b.Columns {
		formatted = append(text.NewFormatter(column.Type).Append(formatted, column, 0), 0)
	}
	return formatSum(xxh3.Hash128(formatted))
}
