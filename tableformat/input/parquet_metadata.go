package input

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/format"

	"icefs/tableformat/format/parquet"
	"icefs/tableformat/format/text"
)

// writerMetadata is the footer metadata of a Parquet file that affects how its columns are interpreted.
type writerMetadata struct {
	values map[string]string
	isHive bool
}

func readWriterMetadata(meta *format.FileMetaData) writerMetadata {
	n := writerMetadata{values: map[string]string{}, isHive: meta.Schema[0].Name == "hive_schema"}
	for _, pair := range meta.KeyValueMetadata {
		n.values[pair.Key] = pair.Value
	}
	return n
}

var errRangeIndex = errors.New("pandas stored this index as a range in the footer, not as a column; " +
	"write the file with index=True, or after reset_index()")

// checkPandasIndex rejects a file with a named pandas index that is not stored as a column.
func (n writerMetadata) checkPandasIndex(columns []parquet.Field) error {
	var pandas struct {
		Indexes []struct{ Kind, Name string } `json:"index_columns"`
	}
	// An index that is stored as a column is a JSON string, which fails to decode and is skipped.
	_ = json.Unmarshal([]byte(n.values["pandas"]), &pandas)
	for _, index := range pandas.Indexes {
		isColumn := slices.ContainsFunc(columns, func(f parquet.Field) bool { return text.FoldName(f.Name) == text.FoldName(index.Name) })
		if index.Kind == "range" && index.Name != "" && !isColumn {
			return &text.ColumnError{Column: index.Name, Cause: errRangeIndex}
		}
	}
	return nil
}

// getCalendar interprets the footer keys that Spark and Hive use when they read.
func (n writerMetadata) getCalendar(column parquet.Field) calendarKind {
	isDate := column.Type.Equals(iceberg.DateType{})
	if !isDate && !isInstant(column.Type) {
		return calendarGregorian
	}
	const spark = "org.apache.spark."
	firstGregorian, legacy := []int{3, 0}, "legacyDateTime"
	if column.IsInt96 {
		firstGregorian, legacy = []int{3, 1}, "legacyINT96"
	}
	var major, minor int
	_, err := fmt.Sscanf(n.values[spark+"version"], "%d.%d", &major, &minor)
	hasVersion := err == nil
	_, isLegacy := n.values[spark+legacy]
	_, isSpark := n.values[spark+"sql.parquet.row.metadata"]
	switch proleptic := n.values["writer.date.proleptic"]; {
	case hasVersion && slices.Compare([]int{major, minor}, firstGregorian) >= 0 && !isLegacy:
		return calendarGregorian
	case hasVersion && (isDate || n.values[spark+"timeZone"] == "UTC"), isDate && proleptic == "false":
		return calendarHybrid
	case hasVersion, isSpark, n.isHive && (column.IsInt96 || isDate && proleptic != "true"):
		return calendarAmbiguous
	}
	return calendarGregorian
}
