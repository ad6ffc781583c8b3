package text

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

// DecodeDefault returns the field's initial default if initial is set, otherwise its write default, as
// one row. The row is null if the field has none.
func DecodeDefault(field iceberg.NestedField, initial bool) (*batch.Vector, error) {
	v := batch.NewVector(field.Type)
	if err := appendFieldDefault(v, field, initial); err != nil {
		return nil, errkind.Unsupported.Errorf("the default of column %s cannot be read: %w", Quote(field.Name), err)
	}
	return v, nil
}

func appendFieldDefault(v *batch.Vector, field iceberg.NestedField, initial bool) error {
	value := field.WriteDefault
	if initial {
		value = field.InitialDefault
	}
	switch typed := value.(type) {
	case []byte:
		value = hex.EncodeToString(typed)
	case float64:
		// iceberg-go decodes a numeric default as a float64, which rounds a large long.
		if getTypeInfo(field.Type).kind == kindLong && math.Abs(typed) >= 1<<53 {
			return fmt.Errorf("%.0f has more than 53 bits, so it was not decoded exactly", typed)
		}
	}
	raw, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return appendDefault(v, raw, initial)
}

// appendDefault decodes Iceberg's JSON single-value serialization: a struct is keyed by field id, and a map is two arrays.
func appendDefault(v *batch.Vector, raw json.RawMessage, initial bool) error {
	if string(raw) == "null" {
		v.AppendNull()
		return nil
	}
	var items [][]json.RawMessage
	var err error
	switch t := v.Type.(type) {
	case *iceberg.StructType:
		var byID map[string]json.RawMessage
		err = json.Unmarshal(raw, &byID)
		for i, field := range t.FieldList {
			if fieldJSON, ok := byID[strconv.Itoa(field.ID)]; ok {
				err = errors.Join(err, appendDefault(v.Children[i], fieldJSON, initial))
			} else {
				err = errors.Join(err, appendFieldDefault(v.Children[i], field, initial))
			}
		}
	case *iceberg.ListType:
		items = make([][]json.RawMessage, 1)
		err = json.Unmarshal(raw, &items[0])
	case *iceberg.MapType:
		var pairs struct{ Keys, Values []json.RawMessage }
		if err = json.Unmarshal(raw, &pairs); len(pairs.Keys) != len(pairs.Values) {
			return fmt.Errorf("the map has %d keys but %d values", len(pairs.Keys), len(pairs.Values))
		}
		items = [][]json.RawMessage{pairs.Keys, pairs.Values}
	default:
		return errors.Unwrap(NewParser(iceberg.NestedField{Type: t, Name: "default"}, Options{}).AppendJSON(v, raw))
	}
	for i, list := range items {
		for _, item := range list {
			err = errors.Join(err, appendDefault(v.Children[i], item, initial))
		}
	}
	v.EndRow()
	return err
}
