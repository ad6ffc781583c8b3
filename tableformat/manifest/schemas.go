package manifest

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/partition"
)

// The Avro schemas that Java writes, by format version. The encoders in
// encode.go and write_list.go follow the order of their fields.

func formatRequiredField(id int, name, avroType string) string {
	return fmt.Sprintf(`{"name":"%s","type":%s,"field-id":%d}`, name, avroType, id)
}

func formatOptionalField(id int, name, avroType string) string {
	return fmt.Sprintf(`{"name":"%s","type":["null",%s],"default":null,"field-id":%d}`, name, avroType, id)
}

func formatRecord(name string, fields ...string) string {
	return `{"type":"record","name":"` + name + `","fields":[` + strings.Join(fields, ",") + `]}`
}

func formatArray(elementID int, items string) string {
	return fmt.Sprintf(`{"type":"array","items":%s,"element-id":%d}`, items, elementID)
}

func formatColumnMap(keyID int, valueType string) string {
	pair := formatRecord(fmt.Sprintf("k%d_v%d", keyID, keyID+1),
		formatRequiredField(keyID, "key", avroInt), formatRequiredField(keyID+1, "value", valueType))
	return `{"type":"array","items":` + pair + `,"logicalType":"map"}`
}

const (
	avroBoolean = `"boolean"`
	avroInt     = `"int"`
	avroLong    = `"long"`
	avroString  = `"string"`
	avroBytes   = `"bytes"`
	avroDate    = `{"type":"int","logicalType":"date"}`

	// partitionPlaceholder marks the position of the partition record in an entry schema.
	partitionPlaceholder = "PARTITION"
)

var (
	entrySchemas = [...]string{1: buildEntrySchema(1), 2: buildEntrySchema(2), 3: buildEntrySchema(3)}
	listSchemas  = [...]string{1: buildListSchema(1), 2: buildListSchema(2), 3: buildListSchema(3)}
)

func buildEntrySchema(version int) string {
	var file []string
	if version > 1 {
		file = append(file, formatRequiredField(idContent, "content", avroInt))
	}
	file = append(file,
		formatRequiredField(idPath, "file_path", avroString),
		formatRequiredField(idFormat, "file_format", avroString),
		formatRequiredField(idPartition, "partition", partitionPlaceholder),
		formatRequiredField(idRecordCount, "record_count", avroLong),
		formatRequiredField(idFileSize, "file_size_in_bytes", avroLong))
	if version == 1 {
		file = append(file, formatRequiredField(idBlockSize, "block_size_in_bytes", avroLong))
	}
	file = append(file,
		formatOptionalField(idColumnSizes, "column_sizes", formatColumnMap(117, avroLong)),
		formatOptionalField(idValueCounts, "value_counts", formatColumnMap(119, avroLong)),
		formatOptionalField(idNullCounts, "null_value_counts", formatColumnMap(121, avroLong)),
		formatOptionalField(idNaNCounts, "nan_value_counts", formatColumnMap(138, avroLong)),
		formatOptionalField(idLowerBounds, "lower_bounds", formatColumnMap(126, avroBytes)),
		formatOptionalField(idUpperBounds, "upper_bounds", formatColumnMap(129, avroBytes)),
		formatOptionalField(idKeyMetadata, "key_metadata", avroBytes),
		formatOptionalField(idSplitOffsets, "split_offsets", formatArray(133, avroLong)))
	if version > 1 {
		file = append(file, formatOptionalField(idEqualityIDs, "equality_ids", formatArray(136, avroInt)))
	}
	file = append(file, formatOptionalField(idSortOrderID, "sort_order_id", avroInt))
	if version > 2 {
		file = append(file, formatOptionalField(idFirstRowID, "first_row_id", avroLong))
	}
	if version > 1 {
		file = append(file, formatOptionalField(idReferencedDataFile, "referenced_data_file", avroString))
	}
	if version > 2 {
		file = append(file,
			formatOptionalField(idContentOffset, "content_offset", avroLong),
			formatOptionalField(idContentSize, "content_size_in_bytes", avroLong))
	}

	status, dataFile := formatRequiredField(idStatus, "status", avroInt), formatRequiredField(idDataFile, "data_file", formatRecord("r2", file...))
	if version == 1 {
		return formatRecord("manifest_entry", status, formatRequiredField(idSnapshotID, "snapshot_id", avroLong), dataFile)
	}
	return formatRecord("manifest_entry", status,
		formatOptionalField(idSnapshotID, "snapshot_id", avroLong),
		formatOptionalField(idDataSequence, "sequence_number", avroLong),
		formatOptionalField(idFileSequence, "file_sequence_number", avroLong),
		dataFile)
}

func buildListSchema(version int) string {
	fields := []string{
		formatRequiredField(idManifestPath, "manifest_path", avroString),
		formatRequiredField(idManifestLength, "manifest_length", avroLong),
		formatRequiredField(idSpecID, "partition_spec_id", avroInt),
	}
	formatCountField := formatOptionalField
	if version > 1 {
		formatCountField = formatRequiredField
		fields = append(fields,
			formatRequiredField(idManifestContent, "content", avroInt),
			formatRequiredField(idSequence, "sequence_number", avroLong),
			formatRequiredField(idMinSequence, "min_sequence_number", avroLong))
	}
	fields = append(fields,
		formatRequiredField(idAddedSnapshot, "added_snapshot_id", avroLong),
		formatCountField(idAddedFiles, "added_files_count", avroInt),
		formatCountField(idExistingFiles, "existing_files_count", avroInt),
		formatCountField(idDeletedFiles, "deleted_files_count", avroInt),
		formatCountField(idAddedRows, "added_rows_count", avroLong),
		formatCountField(idExistingRows, "existing_rows_count", avroLong),
		formatCountField(idDeletedRows, "deleted_rows_count", avroLong),
		formatOptionalField(idSummaries, "partitions", formatArray(508, formatRecord("r508",
			formatRequiredField(idContainsNull, "contains_null", avroBoolean),
			formatOptionalField(idContainsNaN, "contains_nan", avroBoolean),
			formatOptionalField(idSummaryLower, "lower_bound", avroBytes),
			formatOptionalField(idSummaryUpper, "upper_bound", avroBytes)))),
		formatOptionalField(idManifestKeyMetadata, "key_metadata", avroBytes))
	if version > 2 {
		fields = append(fields, formatOptionalField(idManifestFirstRowID, "first_row_id", avroLong))
	}
	return formatRecord("manifest_file", fields...)
}

// CanWrite reports whether manifests of specID can be written, which requires known transforms and types.
func (r *Reader) CanWrite(specID int) bool {
	spec, err := r.GetSpec(specID)
	if err == nil {
		_, err = getPartitionTypes(spec)
	}
	return err == nil
}

// getPartitionTypes returns the type in which each field of spec is written.
func getPartitionTypes(spec partition.Spec) ([]iceberg.Type, error) {
	types := make([]iceberg.Type, len(spec.Fields))
	for i, f := range spec.Fields {
		switch f.Transform.(type) {
		case iceberg.UnknownTransform:
			return nil, errkind.Unsupported.Errorf("partition field %q has the unknown transform %s", f.Name, f.Transform)
		case iceberg.DayTransform:
			types[i] = iceberg.PrimitiveTypes.Date
		default:
			types[i] = f.ResultType()
		}
		if f.IsVoid() && formatAvroType(types[i], f.ID) == "" {
			types[i] = iceberg.PrimitiveTypes.Int32
		}
		if formatAvroType(types[i], f.ID) == "" {
			return nil, errkind.Unsupported.Errorf("partition field %q cannot be written: no schema gives its source a supported type", f.Name)
		}
	}
	return types, nil
}

func buildPartitionSchema(spec partition.Spec, types []iceberg.Type) string {
	fields := make([]string, len(spec.Fields))
	isUsed := map[string]bool{}
	for i, f := range spec.Fields {
		name := escapeAvroName(f.Name)
		for isUsed[name] {
			name += "_"
		}
		isUsed[name] = true
		fields[i] = formatOptionalField(f.ID, name, formatAvroType(types[i], f.ID))
		if name != f.Name {
			original, _ := json.Marshal(f.Name) // a string always marshals
			fields[i] = strings.TrimSuffix(fields[i], "}") + `,"iceberg-field-name":` + string(original) + "}"
		}
	}
	return formatRecord("r102", fields...)
}

// escapeAvroName escapes as Java does, and also escapes non-ASCII letters, which only Java's Avro accepts.
func escapeAvroName(name string) string {
	var b strings.Builder
	for i, r := range name {
		switch digit := '0' <= r && r <= '9'; {
		case digit && i == 0:
			b.WriteString("_" + string(r))
		case digit, r == '_', 'a' <= r && r <= 'z', 'A' <= r && r <= 'Z':
			b.WriteRune(r)
		default:
			fmt.Fprintf(&b, "_x%X", r)
		}
	}
	return b.String()
}

// formatAvroType returns "" for a type that a partition value cannot have.
func formatAvroType(t iceberg.Type, fieldID int) string {
	formatFixedType := func(size int, attributes string) string {
		return fmt.Sprintf(`{"type":"fixed","name":"fixed_of_%d","size":%d%s}`, fieldID, size, attributes)
	}
	formatTimestampType := func(unit string, isZoned bool) string {
		return fmt.Sprintf(`{"type":"long","logicalType":"timestamp-%s","adjust-to-utc":%t}`, unit, isZoned)
	}
	switch t := t.(type) {
	case iceberg.BooleanType, iceberg.Int32Type, iceberg.Int64Type, iceberg.Float32Type, iceberg.Float64Type, iceberg.StringType:
		return `"` + t.String() + `"`
	case iceberg.BinaryType:
		return avroBytes
	case iceberg.DateType:
		return avroDate
	case iceberg.TimeType:
		return `{"type":"long","logicalType":"time-micros"}`
	case iceberg.TimestampType:
		return formatTimestampType("micros", false)
	case iceberg.TimestampTzType:
		return formatTimestampType("micros", true)
	case iceberg.TimestampNsType:
		return formatTimestampType("nanos", false)
	case iceberg.TimestampTzNsType:
		return formatTimestampType("nanos", true)
	case iceberg.UUIDType:
		return formatFixedType(16, `,"logicalType":"uuid"`)
	case iceberg.FixedType:
		return formatFixedType(t.Len(), "")
	case iceberg.DecimalType:
		return formatFixedType(batch.GetDecimalSize(t), fmt.Sprintf(`,"logicalType":"decimal","precision":%d,"scale":%d`, t.Precision(), t.Scale()))
	}
	return ""
}
