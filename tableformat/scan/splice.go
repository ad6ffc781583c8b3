package scan

import (
	"cmp"
	"context"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/format"

	"icefs/tableformat/batch"
	"icefs/tableformat/format/parquet"
)

// maxInlineBytes bounds the new bytes of a spliced file's columns, which are kept
// with its plan. A long constant in a large file is better rewritten.
const maxInlineBytes = 1 << 20

// splice lays out the file's chunks under the names of columns. It returns nil if some
// values need re-encoding.
func (s *sourceFile) splice(ctx context.Context, columns []boundColumn) ([]segment, error) {
	columns = slices.DeleteFunc(slices.Clone(columns), isUnknown)
	tableFields := make([]iceberg.NestedField, len(columns))
	for i, c := range columns {
		tableFields[i] = c.tableField
	}
	schema, err := parquet.BuildSchemaElements(iceberg.NewSchema(0, tableFields...))
	if err != nil {
		return nil, err
	}
	f := &schemaAdapter{source: s, schema: schema[:1:1], remaining: schema[1:]}
	for _, c := range columns {
		if !f.adaptColumn(c, true) {
			return nil, nil
		}
	}

	constants, err := newConstantEncoder(columns)
	if err != nil {
		return nil, err
	}
	footer := s.parquet.Metadata()
	a := newFileAssembler(f.schema, footer)
	for _, group := range footer.RowGroups {
		if group.NumRows == 0 {
			continue
		}
		chunks, data, ok, err := constants.encode(group.NumRows)
		if err = cmp.Or(err, ctx.Err()); !ok || err != nil {
			return nil, err
		}
		a.beginRowGroup(group.NumRows)
		for _, leaf := range f.chunkIndexes {
			if leaf >= 0 {
				a.addChunk(group.Columns[leaf].MetaData, 0, nil)
			} else {
				a.addChunk(chunks[0].MetaData, 0, data)
				chunks = chunks[1:]
			}
		}
	}
	return a.finish()
}

// schemaAdapter traverses the columns together with the schema that our writer would give
// them, and adapts that schema to the encoding of the file's chunks.
type schemaAdapter struct {
	source *sourceFile
	// schema has the adapted elements, and remaining those not yet visited.
	schema, remaining []format.SchemaElement
	// chunkIndexes has, for each leaf, the index of its chunk, or -1 for a constant.
	chunkIndexes []int
}

// takeElement moves an element to the schema. The result is valid until the schema grows again.
func (f *schemaAdapter) takeElement() *format.SchemaElement {
	f.schema, f.remaining = append(f.schema, f.remaining[0]), f.remaining[1:]
	return &f.schema[len(f.schema)-1]
}

func (f *schemaAdapter) adaptColumn(c boundColumn, topLevel bool) bool {
	if c.fileField == nil {
		// A nested constant would need the definition and repetition levels of its siblings.
		f.skipConstant()
		return topLevel
	}
	if c.fileField.ReadError != nil || c.forbidsNulls() || c.fileField.Type.Type() == "unknown" {
		return false
	}
	element := f.takeElement()
	element.RepetitionType.V = format.Optional
	if c.fileField.Required {
		element.RepetitionType.V = format.Required
	}
	switch c.tableField.Type.(type) {
	case *iceberg.StructType:
	case iceberg.VariantType:
		// Each file has its own shredding, which its chunks keep.
		f.remaining, element.NumChildren = f.remaining[element.NumChildren.V:], f.source.getSchemaElement(c).NumChildren
		elements, chunkIndexes := f.source.parquet.ListDescendants(c.fileField)
		f.schema, f.chunkIndexes = append(f.schema, elements...), append(f.chunkIndexes, chunkIndexes...)
	case *iceberg.ListType:
		f.takeElement()
	case *iceberg.MapType:
		f.takeElement()
		if !c.children[0].fileField.Required {
			return false
		}
	default:
		f.chunkIndexes = append(f.chunkIndexes, c.fileField.ColumnIndex)
		return adaptLeaf(c, f.source.getSchemaElement(c), element)
	}
	for _, child := range c.children {
		if !isUnknown(child) && !f.adaptColumn(child, false) {
			return false
		}
	}
	return true
}

func (f *schemaAdapter) skipConstant() {
	element := f.takeElement()
	if element.Type.Valid {
		f.chunkIndexes = append(f.chunkIndexes, -1)
	}
	for range element.NumChildren.V {
		f.skipConstant()
	}
}

// adaptLeaf reports whether the values of fileElement keep their meaning when declared as tableElement.
func adaptLeaf(c boundColumn, fileElement, tableElement *format.SchemaElement) bool {
	if _, isFileDecimal := c.tableField.Type.(iceberg.DecimalType); isFileDecimal && c.fileField.Type.Equals(c.tableField.Type) && !isUnsigned(fileElement) {
		tableElement.Type, tableElement.TypeLength = fileElement.Type, fileElement.TypeLength
		return true
	}
	_, isTime := c.fileField.Type.(iceberg.TimeType)
	return c.promote == nil && fileElement.Type == tableElement.Type && !isInMillis(fileElement) && (!isTime || isInMicros(fileElement)) &&
		(fileElement.Type.V != format.FixedLenByteArray || fileElement.TypeLength == tableElement.TypeLength)
}

// constantEncoder encodes the top-level columns that are not read from the file.
type constantEncoder struct {
	columns      []boundColumn
	encoder      *parquet.Encoder
	encodedBytes int // bytes so far
}

func newConstantEncoder(columns []boundColumn) (_ *constantEncoder, err error) {
	k := &constantEncoder{}
	var fields []iceberg.NestedField
	for _, c := range columns {
		if c.fileField == nil {
			k.columns, fields = append(k.columns, c), append(fields, c.tableField)
		}
	}
	if len(fields) > 0 {
		k.encoder, err = parquet.NewEncoder(iceberg.NewSchema(0, fields...), parquet.Options{})
	}
	return k, err
}

// encode returns their chunks for one row group, with offsets into data. It is
// not ok if they would take too much memory.
func (k *constantEncoder) encode(rows int64) (chunks []format.ColumnChunk, data []byte, ok bool, err error) {
	if len(k.columns) == 0 {
		return nil, nil, true, nil
	}
	if slices.ContainsFunc(k.columns, func(c boundColumn) bool { return rows > 2*windowBytes/int64(c.constant.Size()) }) {
		return nil, nil, false, nil
	}
	var group parquet.RowGroup
	err = k.encoder.EncodeColumns(&group, int(rows), func(i int) *batch.Vector { return k.columns[i].repeatConstant(int(rows), nil) })
	k.encodedBytes += len(group.Data)
	// An offset of zero would mean that a chunk has no dictionary.
	return group.BuildMetadata(1).Columns, append([]byte{0}, group.Data...), k.encodedBytes <= maxInlineBytes, err
}
