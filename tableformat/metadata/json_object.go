package metadata

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// jsonObject is a JSON object that preserves the order and the raw JSON of its members.
type jsonObject []jsonMember

type jsonMember struct{ key, rawJSON string }

func parseObject(value gjson.Result) jsonObject {
	var o jsonObject
	if !value.IsObject() {
		return nil
	}
	for key, item := range value.ForEach {
		o = append(o, jsonMember{key.Str, item.Raw})
	}
	return o
}

func (o jsonObject) findIndex(key string) int {
	return slices.IndexFunc(o, func(m jsonMember) bool { return m.key == key })
}

func (o jsonObject) getValue(key string) gjson.Result {
	if i := o.findIndex(key); i >= 0 {
		return gjson.Parse(o[i].rawJSON)
	}
	return gjson.Result{}
}

func (o *jsonObject) setValue(key, text string) {
	if i := o.findIndex(key); i >= 0 {
		(*o)[i].rawJSON = text
	} else {
		*o = append(*o, jsonMember{key, text})
	}
}

// removeValue deletes the member key and returns its value.
func (o *jsonObject) removeValue(key string) gjson.Result {
	value := o.getValue(key)
	*o = slices.DeleteFunc(*o, func(m jsonMember) bool { return m.key == key })
	return value
}

// appendUnclosed appends the object without its closing brace.
func (o jsonObject) appendUnclosed(dst []byte) []byte {
	dst = append(dst, '{')
	for i, m := range o {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = append(append(append(dst, quoteString(m.key)...), ':'), m.rawJSON...)
	}
	return dst
}

func (o jsonObject) String() string { return string(append(o.appendUnclosed(nil), '}')) }

// splitArray returns the text of each element of a JSON array. Null has none.
func splitArray(array gjson.Result) []string {
	var texts []string
	if array.IsArray() {
		for _, item := range array.ForEach {
			texts = append(texts, item.Raw)
		}
	}
	return texts
}

func formatArray(texts []string) string { return "[" + strings.Join(texts, ",") + "]" }

func quoteString(s string) string {
	text, _ := json.Marshal(s) // a string always encodes
	return string(text)
}
