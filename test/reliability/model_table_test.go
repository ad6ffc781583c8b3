package reliability

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/iceberg-go"
)

// The model shares no code with icefs. It tracks rows, columns and load records. Only engineTable tracks data files.

type column struct {
	id             int
	name, typeName string
}

// row maps field ids to text values, so that it is unaffected by column renames. Nulls are omitted.
type row map[int]string

const idFieldID = 1

// tableState is the expected content of a table at one snapshot.
type tableState struct {
	columns []column
	rows    []row
	// loads are the live load records and those removed by rm, oldest first.
	loads []*loadRecord
	// hasDeleteFiles is set while delete files may leave a data file without rows.
	hasDeleteFiles bool
}

func (v tableState) cloneState() tableState {
	return tableState{slices.Clone(v.columns), slices.Clone(v.rows), slices.Clone(v.loads), v.hasDeleteFiles}
}

func (v tableState) findColumn(id int) (column, bool) {
	index := slices.IndexFunc(v.columns, func(c column) bool { return c.id == id })
	if index < 0 {
		return column{}, false
	}
	return v.columns[index], true
}

func (v tableState) listColumnNames() []string {
	names := make([]string, len(v.columns))
	for i, c := range v.columns {
		names[i] = c.name
	}
	return names
}

func (v tableState) toRecord(r row) textRecord {
	result := textRecord{}
	for _, c := range v.columns {
		if value, ok := r[c.id]; ok {
			result[c.name] = value
		}
	}
	return result
}

// partitionKey is a transform of a column.
type partitionKey struct {
	transform string
	columnID  int
}

const identity = "identity"

var transformsByType = map[string][]string{
	"int":       {identity, "bucket", "truncate"},
	"bigint":    {identity, "bucket", "truncate"},
	"string":    {identity, identity, "bucket", "truncate"},
	"timestamp": {"years", "months", "days", "hours"},
}

func (v tableState) formatKeyName(k partitionKey) string {
	if c, _ := v.findColumn(k.columnID); k.transform == identity {
		return c.name
	}
	return fmt.Sprintf("%s_%d", k.transform, k.columnID)
}

func (v tableState) findKey(name string) (partitionKey, bool) {
	for _, c := range v.columns {
		for _, transform := range transformsByType[c.typeName] {
			if k := (partitionKey{transform, c.id}); v.formatKeyName(k) == name {
				return k, true
			}
		}
	}
	return partitionKey{}, false
}

// formatKeyExpression returns the syntax of k in a statement, such as bucket(3, id).
func (v tableState) formatKeyExpression(k partitionKey) string {
	c, _ := v.findColumn(k.columnID)
	switch k.transform {
	case identity:
		return c.name
	case "bucket", "truncate":
		return fmt.Sprintf("%s(3, %s)", k.transform, c.name)
	}
	return fmt.Sprintf("%s(%s)", k.transform, c.name)
}

var timeLayouts = map[string]string{"years": "2006", "months": "2006-01", "days": "2006-01-02", "hours": "2006-01-02-15"}

// formatDirectoryName returns the key=value name of r's directory for k.
func (v tableState) formatDirectoryName(k partitionKey, r row) string {
	value, ok := r[k.columnID]
	if !ok {
		return v.formatKeyName(k) + "=__HIVE_DEFAULT_PARTITION__"
	}
	c, _ := v.findColumn(k.columnID)
	number, _ := strconv.ParseInt(value, 10, 64)
	switch {
	case k.transform == "bucket":
		literal := iceberg.NewLiteral(number)
		if c.typeName == "string" {
			literal = iceberg.NewLiteral(value)
		}
		value = iceberg.BucketTransform{NumBuckets: 3}.Apply(iceberg.Optional[iceberg.Literal]{Valid: true, Val: literal}).Val.String()
	case k.transform == "truncate" && c.typeName == "string":
		runes := []rune(value)
		value = string(runes[:min(3, len(runes))])
	case k.transform == "truncate":
		value = strconv.FormatInt(number-(number%3+3)%3, 10)
	case k.transform != identity:
		value = time.UnixMicro(number).UTC().Format(timeLayouts[k.transform])
	}
	return v.formatKeyName(k) + "=" + escapePathValue(value)
}

func (v tableState) formatPartitionPath(keys []partitionKey, r row) string {
	dirs := make([]string, len(keys))
	for i, k := range keys {
		dirs[i] = v.formatDirectoryName(k, r)
	}
	return strings.Join(dirs, "/")
}

func escapePathValue(value string) string {
	var escaped strings.Builder
	isReserved := strings.EqualFold(value, "null") || value == "__HIVE_DEFAULT_PARTITION__"
	for i, c := range []byte(value) {
		isPlain := c >= 0x80 || c >= '0' && c <= '9' || c|0x20 >= 'a' && c|0x20 <= 'z' || c == '.' || c == '_' || c == '-'
		if isPlain && (i > 0 || !isReserved) {
			escaped.WriteByte(c)
		} else {
			fmt.Fprintf(&escaped, "%%%02X", c)
		}
	}
	return escaped.String()
}

var (
	sampleStrings = []string{
		"beijing", "beirut", "", "null", "NULL", "__HIVE_DEFAULT_PARTITION__", "a/b", "a%2Fb", "10:02 +x=y;#", "..",
		"张三李四", "say \"hi\",\nthen go", "a string that is longer than any bound, 1", "a string that is longer than any bound, 2",
	}
	sampleTimes = []int64{-1, 0, 1608469830_000000, 1608469831_000001, 1609459199_999999, 1609459200_000000, 1634559630_000000}
)

// generateValue returns a value from a small set, so that rows share partitions.
func generateValue(r *rand.Rand, typeName string, sampleOffset int) string {
	switch typeName {
	case "string":
		return sampleStrings[(sampleOffset+r.IntN(4))%len(sampleStrings)]
	case "timestamp":
		return strconv.FormatInt(sampleTimes[(sampleOffset+r.IntN(3))%len(sampleTimes)], 10)
	}
	return strconv.Itoa(r.IntN(5) - 2)
}

// formatCSV returns a header and rows, with the columns in the given order.
func formatCSV(columns []column, rows []row) string {
	lines := []string{strings.Join(tableState{columns: columns}.listColumnNames(), ",")}
	for _, r := range rows {
		fields := make([]string, len(columns))
		for i, c := range columns {
			value, ok := r[c.id]
			switch {
			case !ok:
			case c.typeName == "string":
				fields[i] = `"` + strings.ReplaceAll(value, `"`, `""`) + `"`
			case c.typeName == "timestamp":
				micros, _ := strconv.ParseInt(value, 10, 64)
				fields[i] = time.UnixMicro(micros).UTC().Format(time.RFC3339Nano)
			default:
				fields[i] = value
			}
		}
		lines = append(lines, strings.Join(fields, ","))
	}
	return strings.Join(lines, "\n") + "\n"
}
