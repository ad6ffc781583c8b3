package evolve

import (
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
)

// Define returns the first schema and spec of a new table. The ids in columns are ignored.
func Define(columns []iceberg.NestedField, partitions []AddField,
	properties iceberg.Properties) (*iceberg.Schema, iceberg.PartitionSpec, error) {
	root, lastID := newSchemaTree(columns), 0
	root.assignChildIDs(&lastID)
	fields, err := defineFields(root, partitions)
	if err == nil {
		err = checkDefinition(root, fields, properties)
	}
	if err != nil {
		return nil, iceberg.PartitionSpec{}, err
	}
	return iceberg.NewSchema(0, root.toChildFields()...), iceberg.NewPartitionSpec(fields...), nil
}

func defineFields(root *schemaNode, partitions []AddField) ([]iceberg.PartitionField, error) {
	var fields []iceberg.PartitionField
	for i, requested := range partitions {
		field, source, err := bindTerm(root, requested.Term)
		if err != nil {
			return nil, err
		}
		field.FieldID, field.Name = iceberg.PartitionDataIDStart+i, requested.Name
		if field.Name == "" {
			field.Name = formatDefaultName(source, field.Transform, false)
		}
		for j, earlier := range fields {
			areBothTimeTransforms := isTimeTransform(field) && isTimeTransform(earlier) && slices.Equal(field.SourceIDs, earlier.SourceIDs)
			if areBothTimeTransforms || newSameTermPredicate(field)(earlier) {
				return nil, errkind.Invalid.Errorf("partitioning by both %s and %s is redundant", partitions[j].Term, requested.Term)
			}
			if field.Name == earlier.Name {
				return nil, errkind.Invalid.Errorf("%s and %s would both be named %s; give one another name with `as NAME`",
					partitions[j].Term, requested.Term, QuoteName(field.Name))
			}
		}
		fields = append(fields, field)
	}
	return fields, nil
}

func checkDefinition(root *schemaNode, fields []iceberg.PartitionField, properties iceberg.Properties) (err error) {
	version := 2
	for key, value := range properties {
		if key == table.PropertyFormatVersion {
			version, err = parseFormatVersion(value)
		} else {
			err = checkUnreserved(key)
		}
		if err != nil {
			return err
		}
	}
	if err := checkSchema(root, version); err != nil {
		return err
	}
	return checkPartitionNames(root, fields)
}

func isTimeTransform(field iceberg.PartitionField) bool {
	_, ok := field.Transform.(iceberg.TimeTransform)
	return ok
}
