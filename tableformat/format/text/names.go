package text

import (
	"fmt"
	"strings"

	"github.com/apache/iceberg-go"
	"golang.org/x/text/unicode/norm"
)

// NameIndex looks up the fields of a struct or schema by the column names of a file.
type NameIndex struct {
	fields        []iceberg.NestedField
	exact, folded map[string]int
}

func NewNameIndex(fields []iceberg.NestedField) *NameIndex {
	n := &NameIndex{fields: fields, exact: map[string]int{}, folded: map[string]int{}}
	for i, field := range fields {
		n.exact[field.Name] = i
		folded := FoldName(field.Name)
		if _, isDuplicate := n.folded[folded]; isDuplicate {
			i = -1
		}
		n.folded[folded] = i
	}
	return n
}

// FoldName normalizes a name for matching: it lower-cases, trims spaces and applies Unicode NFC.
func FoldName(name string) string { return strings.ToLower(norm.NFC.String(strings.TrimSpace(name))) }

// Find returns the index of the field with this name, or -1. Fields with equal folded names match only exactly.
func (n *NameIndex) Find(name string) int {
	if i, ok := n.exact[name]; ok {
		return i
	}
	if i, ok := n.folded[FoldName(name)]; ok {
		return i
	}
	return -1
}

// String lists the names for an error message, abbreviated if there are many.
func (n *NameIndex) String() string {
	const maxNames = 20
	var names []string
	for _, field := range n.fields[:min(maxNames, len(n.fields))] {
		names = append(names, Quote(field.Name))
	}
	if len(n.fields) > maxNames {
		names = append(names, fmt.Sprintf("and %d more", len(n.fields)-maxNames))
	}
	return strings.Join(names, ", ")
}

// NewUnknownColumnError reports a name that Find does not match. parent is the struct's name, if any.
func (n *NameIndex) NewUnknownColumnError(parent, name string) error {
	cause := fmt.Errorf("the table has no such column; it has %s", n)
	if strings.TrimSpace(name) == "" {
		err := fmt.Errorf("a JSON key is empty, and names no column; the names are %s", n)
		if parent == "" {
			return err
		}
		return &ColumnError{parent, err}
	}
	if strings.HasPrefix(name, "__index_level_") {
		cause = fmt.Errorf("%w (pandas adds this column unless index=False)", cause)
	}
	return &ColumnError{JoinName(parent, name), cause}
}

func NewDuplicateColumnError(parent, name string) error {
	return &ColumnError{JoinName(parent, name), errDuplicateColumn}
}

// JoinName returns the dotted name of a nested field.
func JoinName(parent, name string) string {
	if parent == "" {
		return name
	}
	return parent + "." + name
}
