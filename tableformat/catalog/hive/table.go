package hive

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/apache/iceberg-go"
	hms "github.com/beltran/gohive/hive_metastore"

	"icefs/tableformat/catalog"
	"icefs/tableformat/metadata"
	"icefs/tableformat/partition"
)

const (
	locationParameter = "metadata_location"
	ownerProperty     = "hive.metastore.table.owner"
	engineProperty    = "engine.hive.enabled"
	// maxParameterBytes is the limit of the oldest metastore database schemas.
	maxParameterBytes = 4000
	maxCommentBytes   = 255
)

func isIceberg(t *hms.Table) bool {
	return t != nil && strings.EqualFold(t.Parameters["table_type"], "iceberg") && t.Parameters[locationParameter] != ""
}

// tableOptions are the catalog properties that affect a table's metastore entry.
type tableOptions struct {
	keepsStats bool
	// engineEnabled is the default of the table property engine.hive.enabled, or "".
	engineEnabled string
}

func newTableOptions(properties map[string]string) tableOptions {
	return tableOptions{
		keepsStats:    strings.EqualFold(properties["iceberg.hive.keep.stats"], "true"),
		engineEnabled: properties["iceberg."+engineProperty],
	}
}

func (o tableOptions) newTable(name catalog.Name, user string, first *metadata.Version) *hms.Table {
	t := hms.NewTable()
	t.DbName, t.TableName, t.Owner, t.TableType = name[0], name[1], cmp.Or(first.Metadata.Properties()[ownerProperty], user), "EXTERNAL_TABLE"
	t.CreateTime = int32(time.Now().Unix())
	t.Parameters = map[string]string{}
	o.updateTable(t, nil, first)
	return t
}

// updateTable sets the metadata location of t to next, and updates its parameters and columns as Java does.
func (o tableOptions) updateTable(t *hms.Table, base, next *metadata.Version) {
	m := next.Metadata
	setParameter := func(key, value string) {
		if value == "" || len(value) > maxParameterBytes {
			delete(t.Parameters, key)
		} else {
			t.Parameters[key] = value
		}
	}
	if base != nil {
		for key := range base.Metadata.Properties() {
			delete(t.Parameters, toParameterName(key))
		}
	}
	for key, value := range m.Properties() {
		setParameter(toParameterName(key), value)
	}
	delete(t.Parameters, ownerProperty)
	if !o.keepsStats {
		// Hive answers queries from statistics that are marked accurate, without reading the table.
		delete(t.Parameters, "COLUMN_STATS_ACCURATE")
		setParameter("DO_NOT_UPDATE_STATS", "true")
	}

	var id, timestampMs, summary string
	var totals iceberg.Properties
	if snapshot := m.CurrentSnapshot(); snapshot != nil {
		id, timestampMs = strconv.FormatInt(snapshot.SnapshotID, 10), strconv.FormatInt(snapshot.TimestampMs, 10)
		if snapshot.Summary != nil {
			totals = snapshot.Summary.Properties
			text, _ := json.Marshal(totals) // Strings always encode.
			summary = string(text)
		}
	}
	setParameter("current-snapshot-id", id)
	setParameter("current-snapshot-timestamp-ms", timestampMs)
	setParameter("current-snapshot-summary", summary)
	setParameter("snapshot-count", strconv.Itoa(len(m.Snapshots())))
	setParameter("numFiles", totals["total-data-files"])
	setParameter("numRows", totals["total-records"])
	setParameter("totalSize", totals["total-files-size"])
	// These parameters are informational, so one that fails to encode is omitted.
	schema, _ := json.Marshal(m.CurrentSchema())
	setParameter("current-schema", string(schema))
	var spec []byte
	if partitions := m.PartitionSpec(); partitions.NumFields() > 0 {
		spec, _ = json.Marshal(partition.PrepareForJSON(partitions))
	}
	setParameter("default-partition-spec", string(spec))
	var order []byte
	if sortOrder := m.SortOrder(); !sortOrder.IsUnsorted() {
		order, _ = json.Marshal(sortOrder)
	}
	setParameter("default-sort-order", string(order))
	setParameter("format-version", strconv.Itoa(m.Version()))

	// These are set last, so that no table property overrides them.
	setParameter("uuid", m.TableUUID().String())
	t.Parameters["EXTERNAL"], t.Parameters["table_type"], t.Parameters[locationParameter] = "TRUE", "ICEBERG", next.Location
	if base != nil {
		t.Parameters["previous_metadata_location"] = base.Location
	}
	engineEnabled := cmp.Or(m.Properties()[engineProperty], o.engineEnabled)
	if base != nil && base.Metadata.Properties()[engineProperty] != "" {
		engineEnabled = cmp.Or(engineEnabled, "false")
	}
	updateStorageDescriptor(t, next, engineEnabled)
}

func toParameterName(property string) string {
	if property == "gc.enabled" {
		return "external.table.purge"
	}
	return property
}

// updateStorageDescriptor keeps the storage handler if engineEnabled is "". Java then uses its hive-site.xml, which icefs
// does not read, and Hive cannot query a table without the handler.
func updateStorageDescriptor(t *hms.Table, next *metadata.Version, engineEnabled string) {
	isEnabled := strings.EqualFold(engineEnabled, "true")
	if t.Sd == nil || t.Sd.SerdeInfo == nil || engineEnabled != "" && !isEnabled {
		delete(t.Parameters, "storage_handler")
		t.Sd = &hms.StorageDescriptor{
			InputFormat:  "org.apache.hadoop.mapred.FileInputFormat",
			OutputFormat: "org.apache.hadoop.mapred.FileOutputFormat",
			SerdeInfo:    &hms.SerDeInfo{SerializationLib: "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe"},
		}
	}
	if isEnabled {
		const prefix = "org.apache.iceberg.mr.hive.HiveIceberg"
		t.Parameters["storage_handler"] = prefix + "StorageHandler"
		t.Sd.InputFormat, t.Sd.OutputFormat, t.Sd.SerdeInfo.SerializationLib = prefix+"InputFormat", prefix+"OutputFormat", prefix+"SerDe"
	}
	t.Sd.Location, t.Sd.Cols = next.Metadata.Location(), nil
	for _, column := range next.Metadata.CurrentSchema().Fields() {
		comment := strings.ToValidUTF8(column.Doc[:min(len(column.Doc), maxCommentBytes)], "")
		t.Sd.Cols = append(t.Sd.Cols, &hms.FieldSchema{Name: column.Name, Type: formatHiveType(column.Type), Comment: comment})
	}
}

// formatHiveType returns the closest type that every metastore accepts. Engines read the exact type from the metadata file.
func formatHiveType(t iceberg.Type) string {
	switch t := t.(type) {
	case iceberg.BooleanType, iceberg.Int32Type, iceberg.Float32Type, iceberg.Float64Type, iceberg.DateType:
		return t.String()
	case iceberg.Int64Type:
		return "bigint"
	case iceberg.TimestampType, iceberg.TimestampTzType, iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		return "timestamp"
	case iceberg.BinaryType, iceberg.FixedType:
		return "binary"
	case iceberg.DecimalType:
		return fmt.Sprintf("decimal(%d,%d)", t.Precision(), t.Scale())
	case *iceberg.ListType:
		return "array<" + formatHiveType(t.Element) + ">"
	case *iceberg.MapType:
		return "map<" + formatHiveType(t.KeyType) + "," + formatHiveType(t.ValueType) + ">"
	case *iceberg.StructType:
		fields := make([]string, len(t.FieldList))
		for i, field := range t.FieldList {
			fields[i] = field.Name + ":" + formatHiveType(field.Type)
		}
		return "struct<" + strings.Join(fields, ",") + ">"
	}
	return "string"
}
