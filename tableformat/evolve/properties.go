package evolve

import (
	"maps"
	"slices"
	"strconv"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
)

// columnPropertyPrefixes start the properties whose key ends in a column's full name.
var columnPropertyPrefixes = []string{
	"write.metadata.metrics.column.",
	"write.parquet.bloom-filter-enabled.column.",
	"write.parquet.stats-enabled.column.",
}

// Spark shows a table's identifier fields and sort order as these properties, and `create table` takes them.
const (
	IdentifierFieldsProperty = "identifier-fields"
	SortOrderProperty        = "sort-order"
)

// SetProperty sets a table property. The key format-version upgrades the table instead.
type SetProperty struct{ Key, Value string }

func (e SetProperty) apply(d *draft) error {
	if e.Key != table.PropertyFormatVersion {
		d.properties[e.Key] = e.Value
		return checkUnreserved(e.Key)
	}
	version, err := parseFormatVersion(e.Value)
	if err != nil {
		return err
	}
	if version < d.formatVersion {
		return errkind.Invalid.Errorf("cannot lower format-version from %d to %d", d.formatVersion, version)
	}
	d.formatVersion = version
	return nil
}

// UnsetProperty removes a table property, if it is set.
type UnsetProperty struct{ Key string }

func (e UnsetProperty) apply(d *draft) error {
	delete(d.properties, e.Key)
	return checkUnreserved(e.Key)
}

func parseFormatVersion(value string) (int, error) {
	version, err := strconv.Atoi(value)
	if err != nil || version < 1 || version > 3 {
		return 0, errkind.Invalid.Errorf("format-version must be 1, 2 or 3, not %q", value)
	}
	return version, nil
}

func checkUnreserved(key string) error {
	if slices.Contains(table.ReservedProperties[:], key) {
		return errkind.Invalid.Errorf("%s is part of the table's metadata, not a property that can be changed", key)
	}
	return nil
}

// moveColumnProperties renames the properties of the column oldName, or removes them if newName is empty.
func (d *draft) moveColumnProperties(oldName, newName string) {
	for _, prefix := range columnPropertyPrefixes {
		value, ok := d.properties[prefix+oldName]
		delete(d.properties, prefix+oldName)
		if ok && newName != "" {
			d.properties[prefix+newName] = value
		}
	}
}

func (d *draft) planPropertyUpdates() []table.Update {
	before := d.base.Properties()
	set := maps.Clone(d.properties)
	maps.DeleteFunc(set, func(key, value string) bool {
		old, exists := before[key]
		return exists && old == value
	})
	removed := slices.DeleteFunc(slices.Sorted(maps.Keys(before)), func(key string) bool {
		_, exists := d.properties[key]
		return exists
	})
	var updates []table.Update
	if len(set) > 0 {
		updates = append(updates, table.NewSetPropertiesUpdate(set))
	}
	if len(removed) > 0 {
		updates = append(updates, table.NewRemovePropertiesUpdate(removed))
	}
	return updates
}
