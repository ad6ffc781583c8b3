package tableformat

import (
	"hash/maphash"
	"slices"
	"strings"

	"icefs/tableformat/catalog"
	"icefs/tableformat/metadata"
	"icefs/tableformat/storage"
)

// locationCacheBytes bounds the LocationSummary values of all tables together.
const locationCacheBytes = 32 << 20

// LocationSummary describes where one version of a table has files. While that version is current,
// the maintenance of other tables can use it instead of reading this table's metadata and manifests.
type LocationSummary struct {
	Stamp       *catalog.VersionStamp
	Directories []string
	// FileNameHashes has HashFileName of each file that the table needs. It is nil until its manifests have been read.
	FileNameHashes []uint32
}

func NewLocationSummary(version *metadata.Version) *LocationSummary {
	directories := append(metadata.ListLocations(version.Metadata), GetParentLocation(version.Location))
	for i, directory := range directories {
		directories[i] = storage.ResolveLocation(version.Storage, directory)
	}
	return &LocationSummary{Stamp: catalog.NewVersionStamp(version), Directories: directories}
}

func (s *LocationSummary) estimateSize() int64 {
	size := 384 + len(s.Stamp.Location) + 4*cap(s.FileNameHashes)
	for _, directory := range s.Directories {
		size += len(directory)
	}
	return int64(size)
}

// FindLocationSummary returns the summary of the table's last version that w has loaded or committed.
func (w *Warehouse) FindLocationSummary(name catalog.Name) (_ *LocationSummary, isCached bool) {
	return w.locationSummaries.Get(getTableKey(name))
}

// CacheFileNameHashes completes the summary of state. It modifies hashes.
func (w *Warehouse) CacheFileNameHashes(state *State, hashes []uint32) {
	slices.Sort(hashes)
	summary := NewLocationSummary(state.Version)
	summary.FileNameHashes = slices.Clone(slices.Compact(hashes))
	// One large table must not evict all the others.
	if 4*len(summary.FileNameHashes) <= locationCacheBytes/8 {
		w.locationSummaries.Put(getTableKey(state.Name), summary)
	}
}

var fileNameSeed = maphash.MakeSeed()

func HashFileName(name string) uint32 { return uint32(maphash.String(fileNameSeed, name)) }

// GetParentLocation returns location without its last segment. Unlike path.Dir, it does not clean a URL.
func GetParentLocation(location string) string {
	return location[:max(strings.LastIndexByte(location, '/'), 0)]
}
