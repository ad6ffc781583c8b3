package catalog

import (
	"slices"
	"strings"

	"icefs/tableformat/base/errkind"
)

// Name is a namespace, or a namespace followed by a table. The empty name is the root.
type Name []string

func (n Name) String() string { return strings.Join(n, ".") }

// Child returns a new name one level below n.
func (n Name) Child(name string) Name { return append(n[:len(n):len(n)], name) }

// Parent returns the namespace that holds n, which must not be the root.
func (n Name) Parent() Name { return n[: len(n)-1 : len(n)-1] }

// Base returns the last level of n, which must not be the root.
func (n Name) Base() string { return n[len(n)-1] }

// CheckName fails unless each level of name is a valid directory name.
func CheckName(name Name) error {
	for _, level := range name {
		if level == "" || level == "." || level == ".." || strings.ContainsAny(level, "/\x00") {
			return errkind.Invalid.Errorf("%q is not a valid namespace or table name", level)
		}
	}
	return nil
}

// CheckNonRootName is CheckName for a namespace to create or drop.
func CheckNonRootName(name Name) error {
	if len(name) == 0 {
		return errkind.NotPermitted.Errorf("the warehouse itself cannot be created or dropped")
	}
	return CheckName(name)
}

// CheckTableName is CheckName for a catalog that requires tables to be in a namespace. A top-level name fails with errKind.
func CheckTableName(name Name, errKind errkind.Kind) error {
	if len(name) < 2 {
		return errKind.Errorf("%s is not in a namespace, as every table of this catalog must be", name)
	}
	return CheckName(name)
}

// NormalizeListing sorts the names that a server returned, and removes duplicates and invalid names.
func NormalizeListing(names []string) []string {
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return CheckName(Name{name}) != nil })
}
