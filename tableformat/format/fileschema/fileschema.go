// Package fileschema compares the schema of an ORC or Avro data file with a table's.
// icefs does not decode the rows of these formats, so it serves such a file only if the two schemas are equal.
package fileschema

import (
	"io"
	"slices"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/format/avro"
	"icefs/tableformat/format/orc"
)

// HasFields reports whether file has exactly the expected fields, in order, with their ids, names and types.
// mapping supplies the ids that the file lacks.
func HasFields(
	format iceberg.FileFormat, file io.ReaderAt, size int64, expected []iceberg.NestedField, mapping iceberg.NameMapping,
) (_ bool, err error) {
	defer errkind.Recover(&err)
	var stored []iceberg.NestedField
	switch format {
	case iceberg.OrcFile:
		stored, err = orc.ReadFields(file, size)
	case iceberg.AvroFile:
		stored, err = avro.ReadFields(io.NewSectionReader(file, 0, size))
	default:
		err = errkind.Unsupported.Errorf("%s is not a data file format", format)
	}
	return err == nil && areFieldsEqual(format, stored, expected, mapping), err
}

func areFieldsEqual(format iceberg.FileFormat, stored, expected []iceberg.NestedField, mapping []iceberg.MappedField) bool {
	return slices.EqualFunc(stored, expected, func(stored, expected iceberg.NestedField) bool {
		var mapped iceberg.MappedField
		if i := slices.IndexFunc(mapping, func(m iceberg.MappedField) bool { return slices.Contains(m.Names, stored.Name) }); i >= 0 {
			mapped = mapping[i]
		}
		if stored.ID < 0 {
			stored.ID = mapped.ID()
		}
		if stored.Name != expected.Name || stored.ID != expected.ID || stored.Type == nil {
			return false
		}
		if nested, ok := expected.Type.(iceberg.NestedType); ok {
			return stored.Type.Type() == nested.Type() &&
				areFieldsEqual(format, stored.Type.(iceberg.NestedType).Fields(), nested.Fields(), mapped.Fields)
		}
		if format == iceberg.OrcFile {
			expected.Type = orc.GetStoredType(expected.Type)
		}
		return expected.Type.Equals(stored.Type)
	})
}
