package layout

import (
	"encoding/base64"
	"slices"
	"strings"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/batch"
	"icefs/tableformat/partition"
)

// Release 0.1.0 formatted binary keys in base64, and stored such paths in load records and scratch directories.

// ConvertBase64Path returns a path of release 0.1.0 with its binary values in hexadecimal.
// isAmbiguous is set if path is also valid as hexadecimal, with different values.
func ConvertBase64Path(metadata table.Metadata, path string) (converted string, isAmbiguous bool) {
	segments := strings.Split(path, "/")
	isAmbiguous = true
	for i, segment := range segments {
		key, raw, isBinary := findBinaryKey(metadata, segment)
		if !isBinary {
			continue
		}
		if decoded, err := base64.StdEncoding.DecodeString(partition.Unescape(raw)); err == nil {
			segments[i] = partition.Term{Field: key, Value: batch.Bytes(string(decoded))}.FormatDirectoryName()
		}
		if _, err := key.ParseDirectoryValue(raw, nil); err != nil {
			isAmbiguous = false
		}
	}
	converted = strings.Join(segments, "/")
	return converted, isAmbiguous && converted != path
}

// HasBinaryKey reports whether a key of path is binary or fixed.
func HasBinaryKey(metadata table.Metadata, path string) bool {
	return slices.ContainsFunc(strings.Split(path, "/"), func(segment string) bool {
		_, _, isBinary := findBinaryKey(metadata, segment)
		return isBinary
	})
}

// findBinaryKey finds the key of a segment in the newest schema that has its name, and returns it under that name.
func findBinaryKey(metadata table.Metadata, segment string) (key partition.Field, rawValue string, isBinary bool) {
	name, rawValue, isPartition := SplitSegment(segment)
	if !isPartition {
		return key, "", false
	}
	for _, schema := range slices.Backward(append(metadata.Schemas(), metadata.CurrentSchema())) {
		keys := partitionKeyIndex{columns: appendColumnKeys(nil, "", schema.Fields())}
		for _, spec := range slices.Backward(metadata.PartitionSpecs()) {
			for _, field := range partition.Bind(spec, schema).Fields {
				if field.IsKey() && !field.IsIdentity() && field.Source != nil {
					keys.aliases = append(keys.aliases, field, addIDSuffix(field))
				}
			}
		}
		if key, err := keys.findKey(name); err == nil {
			key.Name = name
			return key, rawValue, key.IsBinary()
		}
	}
	return key, "", false
}
