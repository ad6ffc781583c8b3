package input

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
)

// infer reads the text into a table of strings, with the same code as an insert, and observes the values.
func (d delimitedFormat) infer(ctx context.Context, r io.Reader, in *inference) error {
	var consumed bytes.Buffer
	names, err := d.withSettings(in.settings).readColumnNames(io.TeeReader(r, &consumed), in.settings)
	if known := text.NewNameIndex(in.columns.InferFields()); slices.ContainsFunc(names, func(name string) bool { return known.Find(name) >= 0 }) {
		err = nil // the table or another file has one of the names
	}
	if errors.Is(err, errOnlyRow) {
		in.undecidedErr = cmp.Or(in.undecidedErr, err)
		return nil
	}
	if in.tableFields != nil && !in.mayAddColumns(names) {
		return nil // the insert reads the file by position, or reports its error
	}
	if err != nil || len(names) == 0 {
		return err
	}
	hasLabels := hasUnnamedFirstColumn(names) && in.tableFields == nil
	if hasLabels {
		names[0] = indexColumn
	} else if hasUnnamedFirstColumn(names) {
		names = names[1:]
	}
	fields := make([]iceberg.NestedField, len(names))
	for i, name := range names {
		fields[i] = iceberg.NestedField{Name: name, Type: iceberg.StringType{}}
	}
	if err := assignFieldIDs(fields, "", new(int)); err != nil {
		return classifyAsInvalid(err)
	}
	t, err := in.bindFields(fields)
	if err != nil {
		return err
	}
	file := newDelimitedFile(d, t)
	file.sample.columnNotations = make([]text.ColumnNotation, len(names))
	sink := &inferenceSink{locks: make([]sync.Mutex, len(names))}
	// The sample is complete before the first batch.
	sink.prepare = sync.OnceFunc(func() {
		sink.options = text.FieldOptions{Settings: in.settings.WithNotation(file.layout.Notation), ColumnCount: len(names)}
		for i, name := range names {
			if i == 0 && hasLabels && !file.sample.labels.hasGap {
				sink.inferrers = append(sink.inferrers, new(text.TypeInferrer)) // row numbers get no column
			} else {
				sink.inferrers = append(sink.inferrers, in.columns.GetField(name))
			}
		}
	})
	err = file.read(ctx, io.MultiReader(&consumed, r), sink)
	sink.prepare()
	return err
}

// inferenceSink infers the types of string columns.
type inferenceSink struct {
	inferrers []*text.TypeInferrer
	locks     []sync.Mutex
	options   text.FieldOptions
	// prepare sets inferrers and options.
	prepare func()
}

func (c *inferenceSink) Write(_ int, b *batch.Batch) error {
	for i, v := range b.Columns {
		c.prepare()
		c.observeColumn(i, v)
	}
	return nil
}

func (c *inferenceSink) observeColumn(index int, v *batch.Vector) {
	c.locks[index].Lock()
	defer c.locks[index].Unlock()
	for row := range v.Len {
		c.inferrers[index].Observe(v.BytesAt(row), &c.options)
	}
}
