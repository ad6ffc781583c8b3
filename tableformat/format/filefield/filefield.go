// Package filefield describes the columns of an ORC or Avro file in Iceberg's types.
package filefield

import (
	"strings"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
)

const (
	// NoID is the ID of a Field that has no Iceberg field id in the file.
	NoID = -1
	// MaxDepth bounds the nesting of a file's types.
	MaxDepth = 100
	// MaxRowBytes bounds the memory of one decoded row.
	MaxRowBytes = 64 << 20
	// SparkTypeKey is the attribute in which Spark records the type of a column that the format cannot express.
	SparkTypeKey = "spark.sql.catalyst.type"
)

// ErrRowTooLarge is a row of more than MaxRowBytes.
var ErrRowTooLarge = errkind.TooLarge.Errorf("a row has more than %d MiB, or the file is damaged", MaxRowBytes>>20)

// Field is a column of a file, or a nested field of one. A reader accepts any subset of a file's fields, in any order,
// and a struct may omit children.
type Field struct {
	Name string
	ID   int
	// Type holds the values without loss. For a nested type, see ResolveType.
	Type iceberg.Type
	// Children are a struct's fields, a list's element, or a map's key and value.
	Children []Field
	// Index identifies the field to its reader: ORC's column id, or the index in its Avro record.
	Index int
	// HasNanos marks timestamps that are stored as seconds and nanoseconds. Type has microseconds, and a finer value is
	// an error, unless the caller sets Type to the corresponding type with nanoseconds.
	HasNanos bool
	// ReadError is the error that reading this field gives, or nil.
	ReadError error
}

// ResolveType returns f.Type with the current Children of f.
func (f Field) ResolveType() iceberg.Type {
	children := make([]iceberg.NestedField, len(f.Children))
	for i, child := range f.Children {
		children[i] = iceberg.NestedField{ID: child.ID, Name: child.Name, Type: child.ResolveType()}
	}
	switch f.Type.(type) {
	case *iceberg.StructType:
		return &iceberg.StructType{FieldList: children}
	case *iceberg.ListType:
		return &iceberg.ListType{ElementID: children[0].ID, Element: children[0].Type}
	case *iceberg.MapType:
		return &iceberg.MapType{KeyID: children[0].ID, KeyType: children[0].Type, ValueID: children[1].ID, ValueType: children[1].Type}
	}
	return f.Type
}

// SetUnsupported makes f unreadable. typeName is the file's type, such as "ORC type uniontype".
func (f *Field) SetUnsupported(typeName string) {
	f.Type, f.Children = iceberg.UnknownType{}, nil
	f.ReadError = errkind.Unsupported.Errorf("Iceberg has no equivalent of the %s; convert or drop the column when writing the file", typeName)
}

// CheckSparkType makes f unreadable if sparkType, the value of SparkTypeKey, is stored as a bare number of some unit.
func (f *Field) CheckSparkType(sparkType string) {
	if strings.HasPrefix(sparkType, "interval") {
		f.SetUnsupported("Spark type " + sparkType)
	}
}
