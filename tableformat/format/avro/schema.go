// Package avro reads and writes Avro container files for manifests, and reads Avro data files into batches.
//
// twmb/avro parses schemas, and encodes and decodes containers. Records are decoded by a Cursor, which
// builds no values: a general decoder allocates for each statistic of each manifest entry.
package avro

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/twmb/avro"
)

// Kind is the binary encoding of an Avro type.
type Kind uint8

// Long is also the Kind of int and enum, and Bytes that of string.
const (
	Null Kind = iota
	Boolean
	Long
	Float
	Double
	Bytes
	Fixed
	Record
	Array
	Map
	Union
)

var kindsByName = map[string]Kind{
	"null": Null, "boolean": Boolean, "int": Long, "long": Long, "enum": Long, "float": Float, "double": Double,
	"bytes": Bytes, "string": Bytes, "fixed": Fixed, "record": Record, "array": Array, "map": Map, "union": Union,
}

// Type is a schema node in the form that a Cursor dispatches on.
type Type struct {
	Kind        Kind
	LogicalType string
	// Size is the length of a Fixed.
	Size   int
	Fields []Field
	// Items is the element of an Array or the value of a Map.
	Items    *Type
	Branches []*Type

	node *avro.SchemaNode
}

// Field is a field of a Record.
type Field struct {
	// ID is Iceberg's field id, or -1.
	ID   int
	Type *Type
}

// FindField returns the type of the field with this id, or nil.
func (t *Type) FindField(id int) *Type {
	for _, f := range t.Fields {
		if f.ID == id {
			return f.Type
		}
	}
	return nil
}

type parsedSchema struct {
	*avro.Schema
	root *Type
}

var (
	// schemaCache is keyed by JSON text. The manifests of one partition spec share a schema.
	schemaCache, _ = lru.New[string, parsedSchema](256) // It fails only for a size below 1.
	// laxNames accepts the non-ASCII names that Java writes.
	laxNames = avro.WithLaxNames(nil)
)

// parseSchema rejects a recursive schema.
func parseSchema(text string) (schema parsedSchema, err error) {
	if cached, ok := schemaCache.Get(text); ok {
		return cached, nil
	}
	schema.Schema, err = avro.Parse(text, laxNames)
	if tree := any(nil); err != nil && json.Unmarshal([]byte(text), &tree) == nil {
		repairSchema(tree, map[string]int{})
		repaired, _ := json.Marshal(tree) // Decoded JSON always marshals.
		schema.Schema, err = avro.Parse(string(repaired), laxNames)
	}
	if err == nil {
		schema.root, err = compileType(schema.Root().ExpandReferences())
	}
	if err != nil {
		return schema, fmt.Errorf("invalid Avro schema: %w", err)
	}
	schemaCache.Add(text, schema)
	return schema, nil
}

// repairSchema removes the defects that do not affect decoding and that avro.Parse rejects:
//   - a default value of the wrong type;
//   - a fixed type that has no name, or is defined again at each use (PyIceberg);
//   - the union ["null","null"], for a partition field whose source column was dropped (PyIceberg);
//   - a logical type whose "type" is an object (Rust's apache-avro, AVRO-3925).
func repairSchema(tree any, definitionCounts map[string]int) {
	switch node := tree.(type) {
	case []any:
		for _, child := range node {
			repairSchema(child, definitionCounts)
		}
	case map[string]any:
		delete(node, "default")
		if reflect.DeepEqual(node["type"], []any{"null", "null"}) {
			node["type"] = []any{"null"}
		}
		if underlying, ok := node["type"].(map[string]any); ok && node["logicalType"] != nil && node["name"] == nil {
			maps.Copy(node, underlying)
		}
		if name, _ := node["name"].(string); node["type"] == "fixed" {
			if definitionCounts[name]++; definitionCounts[name] > 1 || name == "" {
				node["name"] = fmt.Sprint(name, "#", definitionCounts[name])
			}
		}
		for _, child := range node {
			repairSchema(child, definitionCounts)
		}
	}
}

func compileType(node *avro.SchemaNode) (t *Type, err error) {
	kind, ok := kindsByName[node.Type]
	if !ok {
		return nil, fmt.Errorf("the reference to type %q is recursive or cannot be expanded", node.Type)
	}
	t = &Type{Kind: kind, LogicalType: node.LogicalType, Size: node.Size, node: node}
	switch kind {
	case Array:
		t.Items, err = compileType(node.Items)
	case Map:
		t.Items, err = compileType(node.Values)
	case Record:
		t.Fields = make([]Field, len(node.Fields))
		for i := 0; i < len(t.Fields) && err == nil; i++ {
			t.Fields[i].ID = getID(node.Fields[i].Props, "field-id")
			t.Fields[i].Type, err = compileType(&node.Fields[i].Type)
		}
	case Union:
		t.Branches = make([]*Type, len(node.Branches))
		for i := 0; i < len(t.Branches) && err == nil; i++ {
			t.Branches[i], err = compileType(&node.Branches[i])
		}
	}
	return t, err
}

// getID returns the Iceberg field id in the attribute key, or -1.
func getID(attributes map[string]any, key string) int {
	if id, ok := attributes[key].(int64); ok {
		return int(id)
	}
	return -1
}
