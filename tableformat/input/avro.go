package input

import (
	"context"
	"io"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
	"icefs/tableformat/format/avro"
	"icefs/tableformat/format/filefield"
	"icefs/tableformat/format/parquet"
)

// avroFormat is an Avro container file from any writer. Its field ids are ignored.
type avroFormat struct{}

func (avroFormat) read(ctx context.Context, file *io.SectionReader, t *boundTarget, sink batch.Sink) error {
	source, err := openAvro(ctx, file)
	if err != nil {
		return err
	}
	return source.sendRows(ctx, t, sink)
}

func (avroFormat) infer(ctx context.Context, file *io.SectionReader) ([]iceberg.NestedField, error) {
	source, err := openAvro(ctx, file)
	if err != nil {
		return nil, err
	}
	return inferFields("", source.columns)
}

func openAvro(ctx context.Context, file *io.SectionReader) (*fieldFile, error) {
	reader, err := avro.Open(ctx, file, file.Size())
	if err != nil {
		return nil, classifyAsInvalid(err)
	}
	// Spark records its calendar with the same keys as in Parquet. Hive's key has another name.
	writer := writerMetadata{values: map[string]string{"writer.date.proleptic": string(reader.Metadata()["writer.proleptic"])}}
	for key, value := range reader.Metadata() {
		writer.values[key] = string(value)
	}
	return newFieldFile(reader, func(f filefield.Field) calendarKind { return writer.getCalendar(parquet.Field{Type: f.Type}) }), nil
}
