package metadata

import (
	"cmp"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/storage"
)

// Location returns the table's resolved location. The metadata file keeps the original string.
func (m *document) Location() string {
	return storage.ResolveLocation(m.storage, m.tableConfig.Location())
}

// ResolveLocation qualifies a location that m or one of its manifests records, for comparison with others.
func ResolveLocation(m table.Metadata, location string) string {
	return storage.ResolveLocation(getStorage(m), location)
}

// getStorage returns nil, which resolves nothing, for metadata that is not that of a Version.
func getStorage(m table.Metadata) storage.Storage {
	if doc, ok := m.(*document); ok {
		return doc.storage
	}
	return nil
}

// StateDirectoryName is the directory in a table's location for the state that all mounts share.
// Spark's orphan removal skips names that start with an underscore.
const StateDirectoryName = "_icefs"

// ListLocations returns the directories that a table writes to, its own first.
func ListLocations(m table.Metadata) []string {
	return listLocations(getStorage(m), m.Location(), m.Properties())
}

func listLocations(s storage.Storage, location string, properties iceberg.Properties) []string {
	locations := []string{location}
	for _, key := range []string{table.WriteDataPathKey, table.WriteMetadataPathKey, "write.object-storage.path", "write.folder-storage.path"} {
		if dir := properties[key]; dir != "" {
			if dir = storage.ResolveWriteDirectory(s, location, dir); !storage.IsWithin(location, dir) {
				locations = append(locations, dir)
			}
		}
	}
	return locations
}

// IsInTableLocations reports whether file is inside one of the table's locations. No other file may be deleted for the table.
func IsInTableLocations(m table.Metadata, file string) bool {
	return IsInLocations(ListLocations(m), ResolveLocation(m, file))
}

// IsInLocations is IsInTableLocations for the results of ListLocations and ResolveLocation.
func IsInLocations(locations []string, file string) bool {
	// ".." cannot be resolved lexically after a symbolic link or in an object key.
	return !strings.Contains(file, "/../") && slices.ContainsFunc(locations, func(dir string) bool { return storage.IsWithin(dir, file) })
}

// CheckGCEnabled fails if gc.enabled is set and, as in Java, is anything but "true". Other tables may then use the table's
// files.
func CheckGCEnabled(m table.Metadata) error { return checkGCProperty(m.Properties()) }

func checkGCProperty(properties iceberg.Properties) error {
	if value, set := properties[table.GCEnabledKey]; set && !strings.EqualFold(value, "true") {
		return errkind.NotPermitted.Errorf("the table has %s=%s, so other tables may use its files; nothing was deleted", table.GCEnabledKey, value)
	}
	return nil
}

// GetDirectory returns the directory for a table's new manifests and metadata files.
func GetDirectory(m table.Metadata) string {
	return storage.ResolveWriteDirectory(getStorage(m), m.Location(), cmp.Or(m.Properties()[table.WriteMetadataPathKey], "metadata"))
}
