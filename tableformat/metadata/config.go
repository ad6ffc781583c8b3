package metadata

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/tidwall/gjson"
)

const maxFormatVersion = 3

// tableConfig is a table's metadata without its snapshots, refs and logs.
type tableConfig struct {
	table.Metadata
	fields jsonObject
	// properties overrides those of Metadata, which may have been decoded from an earlier version.
	properties iceberg.Properties
	// iceberg-go copies a schema on each request, which loses its lazily built indexes.
	schemas       []*iceberg.Schema
	currentSchema *iceberg.Schema
}

func parseConfig(fields jsonObject) (*tableConfig, error) {
	// iceberg-go requires these history fields even if there is no snapshot.
	standalone := slices.Clone(fields)
	standalone.setValue("last-updated-ms", "0")
	version := fields.getValue("format-version").Int()
	if version > maxFormatVersion {
		return nil, fmt.Errorf("format-version is %d", version)
	}
	if version >= 2 {
		standalone.setValue("last-sequence-number", "0")
	}
	if version >= 3 {
		standalone.setValue("next-row-id", "0")
	}
	decoded, err := decodeConfig(standalone)
	if err != nil {
		return nil, err
	}
	h := &tableConfig{Metadata: decoded, fields: fields, properties: decoded.Properties(), schemas: decoded.Schemas()}
	currentID := decoded.CurrentSchema().ID
	for i, text := range fields.getValue("schemas").Array() {
		h.schemas[i] = withExactDefaults(h.schemas[i], text)
	}
	for _, schema := range h.schemas {
		if schema.ID == currentID {
			h.currentSchema = schema
		}
	}
	return h, nil
}

// withFields returns the tableConfig for fields. It is called on every insert, so it decodes the schemas again only if a
// field other than the properties differs from h, which may be nil.
func (h *tableConfig) withFields(fields jsonObject) (*tableConfig, error) {
	isSame := func(a, b jsonMember) bool { return a == b || a.key == "properties" && b.key == "properties" }
	if h == nil || !slices.EqualFunc(h.fields, fields, isSame) {
		return parseConfig(fields)
	}
	next := *h
	next.fields, next.properties = fields, nil
	if index := fields.findIndex("properties"); index >= 0 {
		if err := json.Unmarshal([]byte(fields[index].rawJSON), &next.properties); err != nil {
			return nil, err
		}
	}
	// Metadata.NameMapping reads the properties that it was decoded with.
	if next.properties[table.DefaultNameMappingKey] != h.properties[table.DefaultNameMappingKey] {
		return parseConfig(fields)
	}
	return &next, nil
}

func (h *tableConfig) Properties() iceberg.Properties {
	properties := iceberg.Properties{}
	maps.Copy(properties, h.properties)
	return properties
}

func (h *tableConfig) Schemas() []*iceberg.Schema     { return slices.Clone(h.schemas) }
func (h *tableConfig) CurrentSchema() *iceberg.Schema { return h.currentSchema }

// withExactDefaults restores the defaults of long columns, which iceberg-go rounds to floats.
func withExactDefaults(schema *iceberg.Schema, text gjson.Result) *iceberg.Schema {
	if !strings.Contains(text.Raw, `-default"`) {
		return schema
	}
	columns := &iceberg.StructType{FieldList: schema.Fields()}
	restoreDefaults(columns, text)
	return iceberg.NewSchemaWithIdentifiers(schema.ID, schema.IdentifierFieldIDs, columns.FieldList...)
}

func restoreDefaults(t iceberg.Type, text gjson.Result) {
	switch t := t.(type) {
	case *iceberg.ListType:
		restoreDefaults(t.Element, text.Get("element"))
	case *iceberg.MapType:
		restoreDefaults(t.KeyType, text.Get("key"))
		restoreDefaults(t.ValueType, text.Get("value"))
	case *iceberg.StructType:
		for i, text := range text.Get("fields").Array() {
			field := &t.FieldList[i]
			restoreDefaults(field.Type, text.Get("type"))
			if initial := text.Get("initial-default"); isLargeLong(field.Type, initial) {
				field.InitialDefault = initial.Int()
			}
			if write := text.Get("write-default"); isLargeLong(field.Type, write) {
				field.WriteDefault = write.Int()
			}
		}
	}
}

func isLargeLong(t iceberg.Type, value gjson.Result) bool {
	return t.Equals(iceberg.PrimitiveTypes.Int64) && value.Type == gjson.Number && math.Abs(value.Num) >= 1<<53
}
