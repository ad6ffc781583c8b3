package layout

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/iceberg-go"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/format/text"
	"icefs/tableformat/partition"
)

// partitionKeyIndex has every partition key that a path may use, under its directory name.
// A key is identified by its transform and source column, not by the ids and names in the specs.
type partitionKeyIndex struct {
	// columns are the identity keys of all primitive columns outside lists and maps.
	columns []partition.Field
	// fields are the keys of all specs, and aliases are their other names.
	fields, aliases []partition.Field
	// specs has the keys of each spec, in the order of sortSpecsByPriority.
	specs [][]partition.Field
	// keysBySpec has the same by spec id.
	keysBySpec map[int][]partition.Field
	// listed are the directory levels of the tree: the keys of listedSpecs.
	listed      []partition.Field
	listedSpecs []int
	currentSpec int // or noSpec
	// zone applies to a timestamp in a path that has no offset, as it does in an input file.
	zone *time.Location
}

func newPartitionKeyIndex(state *tableformat.State, schema *iceberg.Schema, version TreeVersion, liveSpecs []int) (*partitionKeyIndex, error) {
	k := &partitionKeyIndex{
		columns: appendColumnKeys(nil, "", schema.Fields()), keysBySpec: map[int][]partition.Field{},
		listedSpecs: slices.Clone(liveSpecs), currentSpec: version.SpecID,
	}
	// An invalid setting fails inserts, but must not hide the table: listed names always have an offset.
	if settings, err := text.ParseSettings(state.Metadata.Properties()); err == nil {
		k.zone = settings.Zone
	}
	if version.SpecID != noSpec && !slices.Contains(liveSpecs, version.SpecID) {
		k.listedSpecs = append(k.listedSpecs, version.SpecID)
		slices.Sort(k.listedSpecs)
	}
	if version.View.HasSpec {
		k.listedSpecs = []int{version.View.Spec}
	}

	// Readers treat a key as the column of the same name, so no other key may have a column's name, ignoring case.
	usedNames := map[string]bool{}
	for _, column := range schema.Fields() {
		usedNames[strings.ToLower(column.Name)] = true
	}
	for _, column := range k.columns {
		usedNames[strings.ToLower(column.Name)] = true
	}
	for _, id := range sortSpecsByPriority(state, version, liveSpecs) {
		spec, err := state.Manifests.GetSpec(id)
		if err != nil {
			return nil, err
		}
		var keys []partition.Field
		for _, field := range spec.Fields {
			source, exists := schema.FindTypeByID(field.SourceID)
			if exists {
				field.Source = source
			}
			if !field.IsKey() || !exists && !version.View.Stored {
				continue
			}
			keys = partition.AppendDistinct(keys, k.addField(field, usedNames))
		}
		k.keysBySpec[id], k.specs = keys, append(k.specs, keys)
	}
	for _, id := range k.listedSpecs {
		k.listed = partition.AppendDistinct(k.listed, k.keysBySpec[id]...)
	}
	return k, nil
}

// sortSpecsByPriority returns all spec ids in the order in which their fields get names: the view's spec,
// the current spec, those with live files, then the rest. Ties go to the newest.
func sortSpecsByPriority(state *tableformat.State, version TreeVersion, liveSpecs []int) []int {
	getPriority := func(id int) int {
		switch {
		case version.View.HasSpec && id == version.View.Spec:
			return 0
		case id == version.SpecID:
			return 1
		case slices.Contains(liveSpecs, id):
			return 2
		}
		return 3
	}
	var ids []int
	for _, spec := range state.Metadata.PartitionSpecs() {
		ids = append(ids, spec.ID())
	}
	slices.SortFunc(ids, func(a, b int) int { return cmp.Or(getPriority(a)-getPriority(b), b-a) })
	return ids
}

// addField indexes field, and returns it under its directory name.
func (k *partitionKeyIndex) addField(field partition.Field, usedNames map[string]bool) partition.Field {
	if i := slices.IndexFunc(k.fields, field.IsEquivalent); i >= 0 {
		if !field.IsIdentity() {
			k.aliases = append(k.aliases, field)
		}
		return k.fields[i]
	}
	if i := slices.IndexFunc(k.columns, field.IsEquivalent); i >= 0 {
		field.Name = k.columns[i].Name
	} else {
		for usedNames[strings.ToLower(field.Name)] {
			field = addIDSuffix(field)
		}
		usedNames[strings.ToLower(field.Name)] = true
	}
	k.fields = append(k.fields, field)
	return field
}

// addIDSuffix renames a field whose name is in use.
func addIDSuffix(field partition.Field) partition.Field {
	field.Name += "_" + strconv.Itoa(field.ID)
	return field
}

func appendColumnKeys(keys []partition.Field, prefix string, columns []iceberg.NestedField) []partition.Field {
	for _, column := range columns {
		switch t := column.Type.(type) {
		case *iceberg.StructType:
			keys = appendColumnKeys(keys, prefix+column.Name+".", t.FieldList)
		case iceberg.PrimitiveType:
			keys = append(keys, partition.Field{
				Name: prefix + column.Name, SourceID: column.ID, Source: t, Transform: iceberg.IdentityTransform{},
			})
		}
	}
	return keys
}

// findKey prefers an exact match of name to a case-insensitive one.
func (k *partitionKeyIndex) findKey(name string) (partition.Field, error) {
	for _, isEqual := range [...]func(a, b string) bool{func(a, b string) bool { return a == b }, strings.EqualFold} {
		for _, keys := range [...][]partition.Field{k.fields, k.columns, k.aliases} {
			i := slices.IndexFunc(keys, func(key partition.Field) bool { return isEqual(key.Name, name) })
			if i >= 0 {
				return k.getCanonicalKey(keys[i]), nil
			}
		}
	}
	return partition.Field{}, errkind.Invalid.Errorf("the table has no partition field or column of a primitive type named %q", name)
}

// getCanonicalKey returns a spec's field under its directory name.
func (k *partitionKeyIndex) getCanonicalKey(field partition.Field) partition.Field {
	if i := slices.IndexFunc(k.fields, field.IsEquivalent); i >= 0 {
		return k.fields[i]
	}
	return field
}

// listSubdirectoryKeys returns the keys of the levels below path. A path that is not in the listed tree but is
// a prefix of one spec continues with that spec, so that a reader that knows only that spec finds its files.
func (k *partitionKeyIndex) listSubdirectoryKeys(path partition.Filter) []partition.Field {
	if hasKeyPrefix(k.listed, path) {
		return k.listed[len(path):]
	}
	if k.isWholeSpec(path) {
		return nil
	}
	for _, keys := range k.specs {
		if hasKeyPrefix(keys, path) {
			return keys[len(path):]
		}
	}
	return subtractPathKeys(k.listed, path)
}

// isWholeSpec reports whether the keys of path are those of one spec, in any order.
func (k *partitionKeyIndex) isWholeSpec(path partition.Filter) bool {
	return slices.ContainsFunc(k.specs, func(keys []partition.Field) bool {
		return len(keys) == len(path) && len(subtractPathKeys(keys, path)) == 0
	})
}

func subtractPathKeys(keys []partition.Field, path partition.Filter) []partition.Field {
	return slices.DeleteFunc(slices.Clone(keys), func(key partition.Field) bool { return hasKey(path, key) })
}

func hasKeyPrefix(keys []partition.Field, path partition.Filter) bool {
	return len(path) <= len(keys) && slices.EqualFunc(keys[:len(path)], path, func(key partition.Field, term partition.Term) bool {
		return key.IsEquivalent(term.Field)
	})
}

func hasKey(path partition.Filter, key partition.Field) bool {
	return slices.ContainsFunc(path, func(term partition.Term) bool { return term.Field.IsEquivalent(key) })
}

func (k *partitionKeyIndex) parseFilter(path []string) (partition.Filter, error) {
	filter := make(partition.Filter, 0, len(path))
	for _, segment := range path {
		if err := partition.CheckDirectoryName(segment); err != nil {
			return nil, err
		}
		name, escapedValue, ok := SplitSegment(segment)
		if !ok {
			return nil, errkind.Invalid.Errorf("the directory name %q is not of the form key=value", segment)
		}
		key, err := k.findKey(name)
		if err != nil {
			return nil, err
		}
		if hasKey(filter, key) {
			return nil, errkind.Invalid.Errorf("the path has the partition key %q twice", key.Name)
		}
		if err := checkKeyType(key); err != nil {
			return nil, err
		}
		value, err := key.ParseDirectoryValue(escapedValue, k.zone)
		if err != nil {
			return nil, errkind.Invalid.Errorf("the value of %s in the path: %w", key.Name, err)
		}
		filter = append(filter, partition.Term{Field: key, Value: value})
	}
	return filter, nil
}

// ParsePath parses a path whose keys are all columns, for a table that does not exist yet.
func ParsePath(schema *iceberg.Schema, path []string) (partition.Filter, error) {
	k := partitionKeyIndex{columns: appendColumnKeys(nil, "", schema.Fields())}
	return k.parseFilter(path)
}

// SplitSegment splits key=value. It unescapes only the key, because escaping distinguishes a string from the null marker.
func SplitSegment(name string) (key, value string, ok bool) {
	key, value, ok = strings.Cut(name, "=")
	return partition.Unescape(key), value, ok && key != ""
}

// checkKeyType rejects a key with an unknown type, whose values cannot be formatted.
func checkKeyType(key partition.Field) error {
	if key.ResultType() != nil {
		return nil
	}
	return errkind.Unsupported.Errorf("partition field %q has a source column (id %d) that is in no schema: "+
		"use TABLE@specN for another spec, or .rows.csv", key.Name, key.SourceID)
}
