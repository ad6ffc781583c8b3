package input

import (
	"context"
	"encoding/binary"
	"math"
	"math/big"
	"os"
	"slices"
	"strconv"
	"sync"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
)

// ColumnChange adds an optional column to a schema, or promotes a column's type.
type ColumnChange struct {
	// Path has the names from the top level down, where a list has the field element, and a map has value.
	Path []string
	// Type has no valid field IDs.
	Type  iceberg.Type
	IsNew bool
}

// InferChanges returns the columns of sources that schema lacks, and the promotions that their values need: int to
// long, a greater decimal precision, and float to double for binary formats. It ignores invalid rows.
func InferChanges(ctx context.Context, schema *iceberg.Schema, sources []Source, properties iceberg.Properties) (_ []ColumnChange, err error) {
	defer errkind.Recover(&err)
	in, err := newInference(InferOptions{Properties: properties, SkipsInvalidRows: true})
	if err != nil {
		return nil, err
	}
	in.tableFields = schema.Fields()
	in.columns.SkipKnownValues(in.tableFields)
	if err := in.observeSources(ctx, sources); err != nil {
		return nil, err
	}
	added, err := mergeFields("", selectNewFields(in.tableFields, in.columns.InferFieldsBeside(in.typedFields)), in.typedFields)
	if err != nil {
		return nil, classifyAsInvalid(err)
	}
	added = replaceUnknownTypes(added)
	if err := in.replaceInexactDoubles(ctx, added); err != nil {
		return nil, err
	}
	extension := schemaExtension{lastID: schema.HighestFieldID()}
	fields, err := extension.extendFields(nil, schema.Fields(), added)
	if err != nil {
		return nil, classifyAsInvalid(err)
	}
	ranges := &rangeSink{fields: schema.Fields(), promoted: map[int]iceberg.Type{}}
	for _, source := range sources {
		if err := ranges.observeSource(ctx, source, fields, properties); err != nil {
			return nil, err
		}
	}
	return ranges.appendChanges(extension.changes, nil, schema.Fields()), nil
}

// selectNewFields returns the fields of inferred that existing lacks, and those that contain such a field.
func selectNewFields(existing, inferred []iceberg.NestedField) (selected []iceberg.NestedField) {
	index := text.NewNameIndex(existing)
	for _, field := range inferred {
		if i := index.Find(field.Name); i >= 0 {
			field.Type = selectNewNestedFields(existing[i].Type, field.Type)
		}
		if field.Type != nil {
			selected = append(selected, field)
		}
	}
	return selected
}

// selectNewNestedFields returns nil if inferred has no new field.
func selectNewNestedFields(existing, inferred iceberg.Type) iceberg.Type {
	if existing.Type() != inferred.Type() {
		return nil
	}
	switch existing := existing.(type) {
	case *iceberg.StructType:
		if fields := selectNewFields(existing.FieldList, inferred.(*iceberg.StructType).FieldList); len(fields) > 0 {
			return &iceberg.StructType{FieldList: fields}
		}
	case *iceberg.ListType:
		if element := selectNewNestedFields(existing.Element, inferred.(*iceberg.ListType).Element); element != nil {
			return &iceberg.ListType{Element: element}
		}
	case *iceberg.MapType:
		if value := selectNewNestedFields(existing.ValueType, inferred.(*iceberg.MapType).ValueType); value != nil {
			return &iceberg.MapType{KeyType: existing.KeyType, ValueType: value}
		}
	}
	return nil
}

// schemaExtension adds the result of selectNewFields to a copy of a schema's fields.
type schemaExtension struct {
	lastID  int
	changes []ColumnChange
}

func (e *schemaExtension) extendFields(path []string, existing, added []iceberg.NestedField) (fields []iceberg.NestedField, err error) {
	fields, index := slices.Clone(existing), text.NewNameIndex(existing)
	for _, field := range added {
		if i := index.Find(field.Name); i >= 0 {
			fields[i].Type, err = e.extendType(appendName(path, fields[i].Name), fields[i].Type, field.Type)
		} else {
			fields = append(fields, field)
			err = assignFieldIDs(fields[len(fields)-1:], "", &e.lastID)
			e.changes = append(e.changes, ColumnChange{Path: appendName(path, field.Name), Type: field.Type, IsNew: true})
		}
		if err != nil {
			return nil, err
		}
	}
	return fields, nil
}

func (e *schemaExtension) extendType(path []string, existing, added iceberg.Type) (_ iceberg.Type, err error) {
	switch existing := existing.(type) {
	case *iceberg.ListType:
		extended := *existing
		extended.Element, err = e.extendType(appendName(path, "element"), existing.Element, added.(*iceberg.ListType).Element)
		return &extended, err
	case *iceberg.MapType:
		extended := *existing
		extended.ValueType, err = e.extendType(appendName(path, "value"), existing.ValueType, added.(*iceberg.MapType).ValueType)
		return &extended, err
	}
	extended := &iceberg.StructType{}
	extended.FieldList, err = e.extendFields(path, existing.(*iceberg.StructType).FieldList, added.(*iceberg.StructType).FieldList)
	return extended, err
}

func appendName(path []string, name string) []string { return append(slices.Clip(path), name) }

// rangeSink receives rows whose columns have their widest promotions, and finds the narrowest types that hold them.
type rangeSink struct {
	fields []iceberg.NestedField // of the table

	mu       sync.Mutex
	promoted map[int]iceberg.Type // by field ID
}

// observeSource reads source with the same code as an insert. fields are s.fields with the new columns.
func (s *rangeSink) observeSource(ctx context.Context, source Source, fields []iceberg.NestedField, properties iceberg.Properties) error {
	return source.WithContent(func(file *os.File) error {
		isTyped := source.Format.isBinary(file)
		promote := func(t iceberg.Type) iceberg.Type { return getWidestPromotion(t, isTyped) }
		if slices.EqualFunc(s.fields, mapLeafTypes(s.fields, promote), func(a, b iceberg.NestedField) bool { return a.Type.Equals(b.Type) }) {
			return nil
		}
		to := Target{
			Schema: iceberg.NewSchema(0, mapLeafTypes(fields, promote)...), Properties: properties, Previous: source.Previous,
			ReportSupplied: func(int) {}, Reject: ignoreRejectedRow,
		}
		for _, term := range source.Filter {
			term.Field.Source = promote(term.Field.Source)
			to.Path = append(to.Path, term)
		}
		return ReadFile(ctx, file, source.Format, to, s)
	})
}

// getWidestPromotion keeps a float for text, whose numbers are rounded to the column's type.
func getWidestPromotion(t iceberg.Type, isTyped bool) iceberg.Type {
	switch t := t.(type) {
	case iceberg.Int32Type:
		return iceberg.Int64Type{}
	case iceberg.DecimalType:
		return iceberg.DecimalTypeOf(maxDecimalPrecision, t.Scale())
	case iceberg.Float32Type:
		if isTyped {
			return iceberg.Float64Type{}
		}
	}
	return t
}

func (s *rangeSink) Write(_ int, b *batch.Batch) error {
	s.observeColumns(s.fields, b.Columns)
	return nil
}

func (s *rangeSink) observeColumns(fields []iceberg.NestedField, columns []*batch.Vector) {
	for i, field := range fields {
		switch v := columns[i]; t := field.Type.(type) {
		case iceberg.NestedType:
			s.observeColumns(t.Fields(), v.Children)
		case iceberg.Int32Type:
			if !areInRange(v.Int64, math.MinInt32, math.MaxInt32) {
				s.recordPromotion(field.ID, v.Type)
			}
		case iceberg.Float32Type:
			if slices.ContainsFunc(v.Float64, exceedsFloat) {
				s.recordPromotion(field.ID, v.Type)
			}
		case iceberg.DecimalType:
			if precision := getMaxPrecision(v.Bytes); precision > t.Precision() {
				s.recordPromotion(field.ID, iceberg.DecimalTypeOf(precision, t.Scale()))
			}
		}
	}
}

func (s *rangeSink) recordPromotion(fieldID int, t iceberg.Type) {
	s.mu.Lock()
	defer s.mu.Unlock()
	earlier, _ := s.promoted[fieldID].(iceberg.DecimalType)
	if decimal, _ := t.(iceberg.DecimalType); decimal.Precision() >= earlier.Precision() {
		s.promoted[fieldID] = t
	}
}

// exceedsFloat reports whether a valueCast refuses to convert value to a float.
func exceedsFloat(value float64) bool {
	rounded := float64(float32(value))
	if rounded == value || math.IsNaN(value) {
		return false
	}
	parsed, _ := strconv.ParseFloat(strconv.FormatFloat(rounded, 'g', -1, 32), 64)
	return parsed != value
}

// getMaxPrecision returns the largest digit count of 16-byte unscaled decimals.
func getMaxPrecision(values []byte) int {
	var largest [16]byte
	for value := range slices.Chunk(values, len(largest)) {
		hi, lo := binary.BigEndian.Uint64(value), binary.BigEndian.Uint64(value[8:])
		if int64(hi) < 0 {
			hi, lo = ^hi+uint64(boolToInt(lo == 0)), -lo
		}
		if largestHi := binary.BigEndian.Uint64(largest[:]); hi > largestHi || hi == largestHi && lo > binary.BigEndian.Uint64(largest[8:]) {
			binary.BigEndian.PutUint64(largest[:], hi)
			binary.BigEndian.PutUint64(largest[8:], lo)
		}
	}
	return len(new(big.Int).SetBytes(largest[:]).String())
}

// appendChanges appends the promotions of fields and of the fields nested in them, in schema order.
func (s *rangeSink) appendChanges(changes []ColumnChange, path []string, fields []iceberg.NestedField) []ColumnChange {
	for _, field := range fields {
		if nested, ok := field.Type.(iceberg.NestedType); ok {
			changes = s.appendChanges(changes, appendName(path, field.Name), nested.Fields())
		} else if t, ok := s.promoted[field.ID]; ok {
			changes = append(changes, ColumnChange{Path: appendName(path, field.Name), Type: t})
		}
	}
	return changes
}
