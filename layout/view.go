package layout

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/tablestate"
)

// ViewProperty is the table property that sets the view of a table name without suffixes.
const ViewProperty = "icefs.view"

// View is the parsed @ suffixes of a table name. The zero View has none.
type View struct {
	// Ref is a snapshot id, a tag, a branch or a time.
	Ref string
	// Stored shows each file under the spec that wrote it.
	Stored bool
	// If HasSpec is set, the fields of Spec are the partition keys.
	HasSpec bool
	Spec    int
	// Hive omits the columns of identity partition keys from the files.
	Hive bool
}

// SplitName splits a name such as t@v1@spec2@hive, whose suffixes may come in any order.
func SplitName(name string) (tableName string, view View, err error) {
	tableName, suffixes, found := strings.Cut(name, "@")
	if !found {
		return name, View{}, nil
	}
	if tableName == "" {
		return "", View{}, errkind.Invalid.Errorf("%q has no table name before its @", name)
	}
	view, err = parseView(suffixes)
	return tableName, view, err
}

func parseView(suffixes string) (View, error) {
	var view View
	for suffix := range strings.SplitSeq(suffixes, "@") {
		spec, isSpec := parseSpecSuffix(suffix)
		var hasConflict bool
		switch {
		case suffix == "":
			return View{}, errkind.Invalid.Errorf("the view %q has an empty suffix", suffixes)
		case suffix == "hive":
			hasConflict, view.Hive = view.Hive, true
		case suffix == "stored":
			hasConflict, view.Stored = view.Stored || view.HasSpec, true
		case isSpec:
			hasConflict, view.HasSpec, view.Spec = view.Stored || view.HasSpec, true, spec
		default:
			hasConflict, view.Ref = view.Ref != "", suffix
		}
		if hasConflict {
			return View{}, errkind.Invalid.Errorf("the view %q has conflicting suffixes: "+
				"use at most one snapshot, one of stored and specN, and hive", suffixes)
		}
	}
	return view, nil
}

func parseSpecSuffix(suffix string) (int, bool) {
	digits, ok := strings.CutPrefix(suffix, "spec")
	id, err := strconv.ParseUint(digits, 10, 31)
	return int(id), ok && err == nil
}

// CheckView validates the syntax of a value of ViewProperty.
func CheckView(value string) error {
	_, err := parseViewProperty(value)
	return err
}

func parseViewProperty(value string) (View, error) {
	if value = strings.TrimPrefix(strings.TrimSpace(value), "@"); value == "" {
		return View{}, nil
	}
	return parseView(value)
}

// GetRef returns Ref, or main if that is empty.
func (v View) GetRef() string { return cmp.Or(v.Ref, table.MainBranch) }

// hasLayout reports whether v overrides ViewProperty.
func (v View) hasLayout() bool { return v.Stored || v.HasSpec || v.Hive }

// IsRefName reports whether TABLE@name can only refer to a tag or branch.
func IsRefName(name string) bool {
	view, err := parseView(name)
	_, idErr := strconv.ParseInt(name, 10, 64)
	_, timeErr := time.Parse(tablestate.TimeFormat, name)
	return err == nil && view == View{Ref: name} && idErr != nil && timeErr != nil
}
