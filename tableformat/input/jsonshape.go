package input

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/tidwall/gjson"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/format/text"
)

const (
	pandasRemedy = `write it with to_json(orient="records")`
	// maxWrapperDepth is how deep an array of rows is searched, as in {"hits": {"hits": [...]}}.
	maxWrapperDepth = 3
)

// checkSingleObject rejects a file whose only value is an object that appears to contain the rows, rather than to be one.
// columns are those of the table, if it exists.
func checkSingleObject(in *bufio.Reader, columns []iceberg.NestedField) error {
	if skipBytes(in, " \t\r\n") != '{' {
		return nil
	}
	rows := bufio.NewReader(newSplittingReader(in))
	object, err := rows.ReadBytes(text.JSONRowEnd)
	if len(object) >= maxRecordBytes {
		return errkind.TooLarge.Errorf("line 1: the JSON object exceeds the limit of %d MiB for one row; "+
			"if it contains an array of rows, extract them, as with jq -c '.data[]'", maxRecordBytes>>20)
	}
	if err != nil {
		return nil // the error recurs when the rows are read
	}
	shape := describeShape(gjson.ParseBytes(findFirstJSONValue(object)), columns)
	if shape == "" {
		return nil
	}
	skipBytes(rows, " \t\r\n")
	if _, err := rows.Peek(1); err != io.EOF {
		return nil
	}
	return errkind.Invalid.Errorf("the file is one JSON object that appears to %s. "+
		"If the object is one row, name the file *.jsonl or use icefs load --format jsonl", shape)
}

// jsonMember is a name and its value in an object.
type jsonMember struct {
	name  string
	value gjson.Result
}

func listMembers(object gjson.Result) (members []jsonMember) {
	object.ForEach(func(name, value gjson.Result) bool {
		members = append(members, jsonMember{name.Str, value})
		return true
	})
	return members
}

// describeShape returns how object contains rows and how to extract them, or "" if it is a row.
func describeShape(object gjson.Result, columns []iceberg.NestedField) string {
	members, index := listMembers(object), text.NewNameIndex(columns)
	isColumn := func(name string) bool { return index.Find(name) >= 0 }
	if len(members) == 0 || slices.ContainsFunc(members, func(m jsonMember) bool {
		return isColumn(m.name) && isNested(columns[index.Find(m.name)].Type)
	}) {
		return ""
	}
	for _, m := range members {
		if path, ok := findObjectArray(m, maxWrapperDepth); ok && !isColumn(m.name) {
			return fmt.Sprintf("contain the rows in an array; extract them with jq -c '%s[]'", path)
		}
	}
	first := members[0].value
	haveSame := func(getShape func(gjson.Result) string) bool {
		expected := getShape(first)
		return expected != "" && !slices.ContainsFunc(members[1:], func(m jsonMember) bool { return getShape(m.value) != expected })
	}
	switch {
	case object.Get("columns").IsArray() && object.Get("data").IsArray() && !isColumn("data"):
		return `be a table in pandas' orientation "split"; ` + pandasRemedy
	case haveSame(joinMemberNames) && (len(members) > 1 || isRowLabel(members[0].name) || isRowLabel(listMembers(first)[0].name)):
		return `be a table in pandas' orientation "columns" or "index"; ` + pandasRemedy
	case len(members) > 1 && haveSame(func(v gjson.Result) string { return strings.TrimPrefix(v.Get("#").Raw, "0") }):
		return "have an array of values for each column; write an object for each row"
	}
	return ""
}

func isNested(t iceberg.Type) bool {
	_, ok := t.(iceberg.NestedType)
	return ok
}

// isRowLabel reports whether name can be a label of pandas' default index, or of one with epoch times.
func isRowLabel(name string) bool { return name != "" && strings.Trim(name, "0123456789") == "" }

// joinMemberNames returns "" unless value is an object with members.
func joinMemberNames(value gjson.Result) string {
	var names strings.Builder
	if value.IsObject() {
		value.ForEach(func(name, _ gjson.Result) bool {
			names.WriteString(name.Raw)
			return true
		})
	}
	return names.String()
}

// findObjectArray returns jq's path of the first array of objects in or at m.
func findObjectArray(m jsonMember, depth int) (path string, ok bool) {
	if m.value.IsArray() {
		return "." + text.Quote(m.name), m.value.Get("0").IsObject()
	}
	if m.value.IsObject() && depth > 1 {
		for _, inner := range listMembers(m.value) {
			if path, ok := findObjectArray(inner, depth-1); ok {
				return "." + text.Quote(m.name) + path, true
			}
		}
	}
	return "", false
}
