// Package partition computes the partition values of rows.
//
// A Field is a transform bound to the type of its source column in one schema. It need not come from a
// partition spec: any column under the identity transform is a Field, so a path can name any column. A
// Filter selects the rows of one directory, and a Grouper sorts rows by partition.
//
// Values and their string forms equal those of Iceberg's Java library, including on overflow, because
// Spark prunes files by the values that icefs records.
package partition

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
)

// Field is a transform of one column.
type Field struct {
	ID       int
	Name     string
	SourceID int
	// Source is nil when the schema no longer has the column.
	Source    iceberg.Type
	Transform iceberg.Transform
}

// Spec is a partition spec bound to a schema.
type Spec struct {
	ID     int
	Fields []Field
}

// Bind looks up the source column of each field of spec in schema.
func Bind(spec iceberg.PartitionSpec, schema *iceberg.Schema) Spec {
	bound := Spec{ID: spec.ID(), Fields: make([]Field, 0, spec.NumFields())}
	for _, f := range spec.Fields() {
		field := Field{ID: f.FieldID, Name: f.Name, SourceID: f.SourceID(), Transform: GetTransform(f)}
		if source, ok := schema.FindTypeByID(field.SourceID); ok {
			field.Source = source
		}
		bound.Fields = append(bound.Fields, field)
	}
	return bound
}

// GetTransform returns the transform of f. The specification defines no multi-column transform yet, so
// such a field has an unknown transform, regardless of its name.
func GetTransform(f iceberg.PartitionField) iceberg.Transform {
	if len(f.SourceIDs) < 2 || f.Transform.Equals(iceberg.VoidTransform{}) {
		return f.Transform
	}
	// ParseTransform returns an unknown transform, not an error, for an unrecognized name.
	transform, _ := iceberg.ParseTransform(fmt.Sprintf("%s(source-ids %s)", f.Transform, FormatSourceIDs(f)))
	return transform
}

// FormatSourceIDs returns the ids of a field's columns, separated by spaces.
func FormatSourceIDs(f iceberg.PartitionField) string {
	return strings.Trim(fmt.Sprint(f.SourceIDs), "[]")
}

// GetUnboundFields returns the fields of spec as stored in the table metadata. The result is never nil.
func GetUnboundFields(spec iceberg.PartitionSpec) []iceberg.PartitionField {
	fields := make([]iceberg.PartitionField, 0, spec.NumFields())
	for _, field := range spec.Fields() {
		fields = append(fields, field)
	}
	return fields
}

// ResultType returns the type of the field's values. It is nil if that is the type of a dropped source column.
func (f Field) ResultType() iceberg.Type { return f.Transform.ResultType(f.Source) }

// IsVoid reports whether the field is always null, as a dropped field is in format v1.
func (f Field) IsVoid() bool { return f.Transform.Equals(iceberg.VoidTransform{}) }

// IsUnknown reports whether the field's values cannot be computed, and therefore cannot be used for pruning.
func (f Field) IsUnknown() bool {
	op, _ := getTransformOp(f.Transform)
	return op == opUnknown
}

// IsKey reports whether the field can be a directory level.
func (f Field) IsKey() bool { return !f.IsVoid() && !f.IsUnknown() }

func (f Field) IsBinary() bool {
	switch f.ResultType().(type) {
	case iceberg.BinaryType, iceberg.FixedType:
		return true
	}
	return false
}

func (f Field) IsIdentity() bool { return f.Transform.Equals(iceberg.IdentityTransform{}) }

// IsEquivalent reports whether two fields compute the same value for every row, regardless of their names and ids.
func (f Field) IsEquivalent(other Field) bool {
	return f.SourceID == other.SourceID && f.Transform.Equals(other.Transform)
}

// AppendDistinct appends each element of more to fields, unless fields has an equivalent one.
func AppendDistinct(fields []Field, more ...Field) []Field {
	for _, field := range more {
		if !slices.ContainsFunc(fields, field.IsEquivalent) {
			fields = append(fields, field)
		}
	}
	return fields
}

// voidWithSource hides a void transform from iceberg-go's encoder, which omits its source id if that is 0.
type voidWithSource struct{ iceberg.VoidTransform }

// PrepareForJSON returns a copy of spec whose JSON has every source-id, as Java requires. Use it only for encoding.
func PrepareForJSON(spec iceberg.PartitionSpec) iceberg.PartitionSpec {
	fields := GetUnboundFields(spec)
	for i, field := range fields {
		if field.Transform.Equals(iceberg.VoidTransform{}) && slices.Equal(field.SourceIDs, []int{0}) {
			fields[i].Transform = voidWithSource{}
		}
	}
	return iceberg.NewPartitionSpecID(spec.ID(), fields...)
}
