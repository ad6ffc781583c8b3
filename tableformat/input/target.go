package input

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
	"icefs/tableformat/partition"
)

// Target describes the destination of an input's rows.
type Target struct {
	Schema     *iceberg.Schema
	Spec       partition.Spec
	Properties iceberg.Properties
	// Path is the directory's predicate, which every row must satisfy. Its identity terms also supply the
	// values of columns that a file lacks.
	Path     partition.Filter
	Previous PreviousLoad
	// ChecksEveryWrite, if set, is called at each write after the first MiB. Once it returns true, every write
	// reports its invalid records synchronously. That is for a writer that cannot see an error from close.
	ChecksEveryWrite func() bool
	// IgnoresCloseError, if set, is called after each write. If it returns true, that write fails for a row that is
	// invalid unless a later row settles its reading.
	IgnoresCloseError func() bool
	// SpillDir, if set, is a local directory for Parquet pages that do not fit in memory.
	SpillDir string
	// ReportSupplied, if set, makes a top-level column that the file and the path lack null, even if it is required, a
	// partition source or has a write default. It receives the index in Schema.Fields() of every other top-level
	// column: in JSON, of each that any valid row has. Calls may be concurrent and repeated.
	ReportSupplied func(fieldIndex int)
	// ReportOmitted, if set with ReportSupplied, is called likewise for each column that the path and some JSON object lack.
	ReportOmitted func(fieldIndex int)
	// Reject, if set, receives each invalid row, which then does not fail the file. Calls are sequential and in
	// file order. An error from Reject ends the load, and is returned unchanged.
	// The rows reported before TextSink.DiscardRows belong to the text that was loaded earlier.
	Reject func(RejectedRow) error
}

// RejectedRow is an invalid row of an input.
type RejectedRow struct {
	// Line is the row's first line in text, and its row number in a binary format. Both start at 1.
	Line  int64
	Cause string
	// Text is the record without its line terminator, after decompression and decoding. A row of
	// a binary format is a JSON object. The receiver may retain it.
	Text []byte
}

// HaveSameSettings reports whether two sets of table properties have the same text.Settings properties.
func HaveSameSettings(a, b iceberg.Properties) bool {
	getSettings := func(props iceberg.Properties) iceberg.Properties {
		settings := maps.Clone(props)
		maps.DeleteFunc(settings, func(key, _ string) bool { return !text.IsSetting(key) })
		return settings
	}
	return maps.Equal(getSettings(a), getSettings(b))
}

// boundTarget is a Target with its settings parsed and its fields indexed.
type boundTarget struct {
	Target
	settings text.Settings
	fields   []iceberg.NestedField
	names    *text.NameIndex
	// isOmittable has the IDs of the top-level fields if ReportSupplied is set.
	isOmittable map[int]bool
	// checkHeldRows is set by a reader that holds rows back. It returns the error that they cause if no more text follows.
	checkHeldRows func() error
}

func bindTarget(to Target) (*boundTarget, error) {
	settings, err := text.ParseSettings(to.Properties)
	fields := to.Schema.Fields()
	t := &boundTarget{Target: to, settings: settings, fields: fields, names: text.NewNameIndex(fields)}
	if to.ReportSupplied != nil {
		t.isOmittable = map[int]bool{}
		for i, field := range fields {
			t.isOmittable[field.ID] = true
			if _, inPath := t.getPathValue(field); inPath {
				to.ReportSupplied(i)
			}
		}
	}
	return t, err
}

func (t *boundTarget) newParser(field iceberg.NestedField) *text.Parser {
	return text.NewParser(field, text.Options{Settings: t.settings, GetDefault: t.getDefault})
}

func (t *boundTarget) getPathValue(field iceberg.NestedField) (batch.Value, bool) {
	for _, term := range t.Path {
		if term.Field.SourceID == field.ID && term.Field.IsIdentity() {
			return term.Value, true
		}
	}
	return batch.Value{}, false
}

// hasNestedPathValue reports whether a field nested in field has a value in the path.
func (t *boundTarget) hasNestedPathValue(field iceberg.NestedField) bool {
	inner, isStruct := field.Type.(*iceberg.StructType)
	return isStruct && slices.ContainsFunc(inner.FieldList, func(child iceberg.NestedField) bool {
		_, inPath := t.getPathValue(child)
		return inPath || t.hasNestedPathValue(child)
	})
}

// hasPartitionKey reports whether field, or a field nested in it, has a value in the path or is a partition source.
func (t *boundTarget) hasPartitionKey(field iceberg.NestedField) bool {
	if inner, ok := field.Type.(*iceberg.StructType); ok {
		return slices.ContainsFunc(inner.FieldList, t.hasPartitionKey)
	}
	_, inPath := t.getPathValue(field)
	return inPath || slices.ContainsFunc(t.Spec.Fields, func(f partition.Field) bool {
		return f.SourceID == field.ID && !f.IsVoid()
	})
}

var (
	errMissingRequired = errors.New("the column is missing from the file, but the table requires it")
	errPartialStruct   = errors.New("the column is missing, and the path supplies only a part of it; add it to the file")
	errUncheckedPath   = errors.New("the column is missing, so the path cannot be checked; add it to the file, or write to the table's directory")
	errMissingSource   = errors.New("the column is missing, but the table is partitioned by it; add it to the file, or name=value to the path")
)

// GetDefault returns the one-row value of a field that a file lacks, as if ReportSupplied were not set.
func (t Target) GetDefault(field iceberg.NestedField) (*batch.Vector, error) {
	return (&boundTarget{Target: t}).getDefault(field)
}

// getDefault returns the one-row value of a field that a file lacks.
func (t *boundTarget) getDefault(field iceberg.NestedField) (*batch.Vector, error) {
	row := batch.NewVector(field.Type)
	inner, isStruct := field.Type.(*iceberg.StructType)
	value, inPath := t.getPathValue(field)
	switch {
	case inPath && value.IsNull() && field.Required:
		return nil, text.ErrRequired
	case inPath:
		row.AppendValue(value)
	case t.isOmittable[field.ID] && t.hasNestedPathValue(field):
		return nil, errPartialStruct
	case t.isOmittable[field.ID] && slices.ContainsFunc(t.Path, func(term partition.Term) bool { return term.Field.SourceID == field.ID }):
		return nil, errUncheckedPath
	case t.isOmittable[field.ID]:
		row.AppendNull()
	case field.WriteDefault != nil:
		return text.DecodeDefault(field, false)
	case isStruct && t.hasPartitionKey(field):
		for i, child := range inner.FieldList {
			var err error
			if row.Children[i], err = t.getDefault(child); err != nil {
				return nil, err
			}
		}
		row.EndRow()
	case field.Required:
		return nil, errMissingRequired
	case t.hasPartitionKey(field):
		return nil, errMissingSource
	default:
		row.AppendNull()
	}
	return row, nil
}

// columnMapping pairs the fields of a struct or schema with a file's columns.
type columnMapping struct {
	fileColumns []int           // by field: its column index in the file, or -1
	defaults    []*batch.Vector // by field: its one-row default, if the file lacks it
}

// mapColumns matches fields with the file's column names, and ignores empty names. parent is the struct's name, if any.
func (t *boundTarget) mapColumns(parent string, fields []iceberg.NestedField, names []string) (columnMapping, error) {
	m := columnMapping{fileColumns: slices.Repeat([]int{-1}, len(fields)), defaults: make([]*batch.Vector, len(fields))}
	index := text.NewNameIndex(fields)
	for column, name := range names {
		switch i := index.Find(name); {
		case name == "":
		case i < 0:
			return m, index.NewUnknownColumnError(parent, name)
		case m.fileColumns[i] >= 0:
			return m, text.NewDuplicateColumnError(parent, name)
		default:
			m.fileColumns[i] = column
		}
	}
	for i, field := range fields {
		if m.fileColumns[i] >= 0 {
			if t.isOmittable[field.ID] {
				t.ReportSupplied(i)
			}
			continue
		}
		var err error
		if m.defaults[i], err = t.getDefault(field); err != nil {
			return m, &text.ColumnError{Column: text.JoinName(parent, field.Name), Cause: err}
		}
	}
	return m, nil
}

// appendRepeated appends the one row of src n times.
func appendRepeated(dst, src *batch.Vector, n int) {
	switch {
	case src.IsNull(0):
		dst.AppendNulls(n)
	case len(src.Children) == 0:
		dst.AppendRepeat(src.Value(0), n)
	default:
		dst.AppendRows(src, make([]int32, n))
	}
}

// checkPathFilter returns the first row that does not satisfy t.Path. scratch is a reusable buffer.
func (t *boundTarget) checkPathFilter(b *batch.Batch, scratch *[]int32) (first *rowError) {
	for i, term := range t.Path {
		rows, err := t.Path[i:i+1].Select(t.Schema, b, *scratch)
		if *scratch = rows; err != nil {
			return &rowError{0, err}
		}
		if len(rows) == b.Len {
			continue
		}
		row := 0
		for row < len(rows) && int(rows[row]) == row {
			row++
		}
		formatted := "null"
		if value := b.FindLeaf(t.Schema, term.Field.SourceID).Value(row); !value.IsNull() {
			formatted = text.Quote(text.Format(term.Field.Source, value))
		}
		name, _ := t.Schema.FindColumnName(term.Field.SourceID)
		cause := fmt.Errorf("%s contradicts the path, where %s is %s",
			formatted, text.Quote(term.Field.Name), text.Quote(term.Field.FormatHuman(term.Value)))
		first = pickEarlier(first, &rowError{row, &text.ColumnError{Column: name, Cause: cause}})
	}
	return first
}

// maxDefaultedBytes bounds the memory that a batch uses for the fields that a file omits.
const maxDefaultedBytes = 8 << 20

// getMaxItemSize returns the largest memory size of a struct in a list or map that omits all fields, as {} does.
func (t *boundTarget) getMaxItemSize(fields []iceberg.NestedField, inList bool) (maxSize int) {
	for _, field := range fields {
		nested, ok := field.Type.(iceberg.NestedType)
		if !ok {
			continue
		}
		_, isStruct := nested.(*iceberg.StructType)
		if isStruct && inList {
			maxSize = max(maxSize, t.getDefaultRowSize(nested.Fields()))
		}
		maxSize = max(maxSize, t.getMaxItemSize(nested.Fields(), inList || !isStruct))
	}
	return maxSize
}

// getMaxBatchRows bounds a batch's size when a file has far fewer columns than the table.
func (t *boundTarget) getMaxBatchRows() int {
	return max(1, maxDefaultedBytes/(1+t.getDefaultRowSize(t.fields)))
}

// getDefaultRowSize returns the memory size of a row that omits all fields.
func (t *boundTarget) getDefaultRowSize(fields []iceberg.NestedField) (size int) {
	for _, field := range fields {
		if row, err := t.getDefault(field); err == nil {
			size += row.Size()
		} else {
			size += text.GetNullSize(field.Type)
		}
	}
	return size
}

// CheckInsertable rejects a schema with a variant or geospatial column, because no input format converts to those types.
func CheckInsertable(schema *iceberg.Schema) error { return checkInsertableFields(schema.Fields()) }

func checkInsertableFields(fields []iceberg.NestedField) error {
	for _, field := range fields {
		if field.Type.Equals(iceberg.VariantType{}) || batch.IsGeospatial(field.Type) {
			return errkind.Unsupported.Errorf("column %q has the type %s, which icefs cannot insert", field.Name, field.Type)
		}
		if nested, ok := field.Type.(iceberg.NestedType); ok {
			if err := checkInsertableFields(nested.Fields()); err != nil {
				return err
			}
		}
	}
	return nil
}
