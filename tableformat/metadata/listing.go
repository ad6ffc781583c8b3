package metadata

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"path"
	"slices"
	"time"

	"icefs/tableformat/base/parallel"
	"icefs/tableformat/storage"
)

// maxClockSkew is Java's tolerance for decreasing timestamps in a table's logs.
const maxClockSkew = time.Minute

// Relation is the relationship of a metadata file to a version of a table.
type Relation int

const (
	// RelationUncommitted is a file of the same table that is not known to have been committed.
	RelationUncommitted Relation = iota
	// RelationIncomplete is a file that is not table metadata.
	RelationIncomplete
	// RelationAncestor is the version itself or an earlier one. If it is older than the metadata log, it may also be a
	// failed commit.
	RelationAncestor
	// RelationUnlogged is a file of the same table that is missing from the metadata log, although the log covers its
	// timestamp.
	RelationUnlogged
	// RelationOtherTable is a file with a different table UUID.
	RelationOtherTable
)

// ListedFile is a directory entry with a metadata file's suffix.
type ListedFile struct {
	Location string
	storage.FileInfo
	// Relation is set by ClassifyFiles.
	Relation Relation
}

// ListFiles returns the metadata files in the table's default and current metadata directories.
func ListFiles(ctx context.Context, version *Version) (files []ListedFile, _ error) {
	directories := []string{storage.Join(version.Metadata.Location(), "metadata")}
	if current := GetDirectory(version.Metadata); !storage.IsSameFile(current, directories[0]) {
		directories = append(directories, current)
	}
	for _, directory := range directories {
		entries, err := version.Storage.List(ctx, directory)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		files = append(files, SelectFiles(directory, entries)...)
	}
	return files, nil
}

// SelectFiles returns the metadata files among the entries of directory.
func SelectFiles(directory string, entries []storage.FileInfo) (files []ListedFile) {
	for _, entry := range entries {
		if IsMetadataFile(entry) {
			files = append(files, ListedFile{Location: storage.Join(directory, entry.Name), FileInfo: entry})
		}
	}
	return files
}

// GetHadoopNumber returns N if the file is vN in the metadata directory of version, and otherwise 0.
func (f ListedFile) GetHadoopNumber(version *Version) int {
	number := ParseHadoopNumber(f.Name)
	if number == 0 || storage.Canonicalize(f.Location) != storage.Canonicalize(storage.Join(version.Metadata.Location(), "metadata", f.Name)) {
		return 0
	}
	return number
}

// versionHistory indexes the names and timestamps of a version and of its metadata log.
type versionHistory struct {
	version        *Version
	isLoggedName   map[string]bool
	isLoggedTimeMs map[int64]bool
	// The log has every ancestor since oldestTimeMs and lowestNumber.
	oldestTimeMs int64
	lowestNumber int
}

func newVersionHistory(version *Version) *versionHistory {
	h := &versionHistory{version: version, isLoggedName: map[string]bool{}, isLoggedTimeMs: map[int64]bool{},
		oldestTimeMs: math.MaxInt64, lowestNumber: math.MaxInt}
	add := func(location string, timeMs int64) {
		h.isLoggedName[path.Base(location)], h.isLoggedTimeMs[timeMs] = true, true
		h.oldestTimeMs, h.lowestNumber = min(h.oldestTimeMs, timeMs), min(h.lowestNumber, ParseMetastoreNumber(path.Base(location)))
	}
	add(version.Location, version.Metadata.LastUpdatedMillis())
	for entry := range version.Metadata.PreviousFiles() {
		add(entry.MetadataFile, entry.TimestampMs)
	}
	return h
}

// ClassifyFiles sets the Relation of each file to version, which must have been loaded after
// the files were listed. It reads at most the header of each.
func ClassifyFiles(ctx context.Context, version *Version, files []ListedFile) error {
	history := newVersionHistory(version)
	return parallel.ForEachWithLimit(ctx, storage.MaxConcurrentRequests, len(files), func(ctx context.Context, i int) (err error) {
		files[i].Relation, err = history.classifyFile(ctx, files[i])
		return err
	})
}

func (h *versionHistory) classifyFile(ctx context.Context, file ListedFile) (Relation, error) {
	currentName, hadoopNumber := path.Base(h.version.Location), file.GetHadoopNumber(h.version)
	switch isLogged := h.isLoggedName[file.Name]; {
	case isLogged && (hadoopNumber > 0 || ParseHadoopNumber(file.Name) == 0), hadoopNumber > 0 && hadoopNumber < ParseHadoopNumber(currentName):
		return RelationAncestor, nil
	case hadoopNumber > 0 && file.Size == 0 && ParseHadoopNumber(currentName) == 0:
		return RelationAncestor, nil // a tombstone from before the table was registered here
	}
	header, err := readHeader(ctx, h.version.Storage, file.Location)
	switch {
	case errors.Is(err, fs.ErrNotExist) || err == nil && header == nil:
		return RelationIncomplete, nil
	case err != nil:
		return RelationUncommitted, err
	case header.tableUUID != h.version.Metadata.TableUUID():
		return RelationOtherTable, nil
	}
	number, sinceMs := ParseMetastoreNumber(file.Name), h.oldestTimeMs
	if number >= 0 && number < h.lowestNumber {
		sinceMs += maxClockSkew.Milliseconds()
	}
	switch {
	// A catalog that registers a table may copy its metadata file to a new name, with the same time.
	case header.lastUpdatedMs > sinceMs && !h.isLoggedTimeMs[header.lastUpdatedMs]:
		return RelationUnlogged, nil
	case number >= 0 && number < ParseMetastoreNumber(currentName), hadoopNumber > 0 && ParseHadoopNumber(currentName) == 0:
		return RelationAncestor, nil
	}
	return RelationUncommitted, nil
}

// IsEmptyFirstVersion reports whether file is version 0 of a table and has no snapshots, and so refers to no files. A create
// that conflicts, as a retried request does, leaves such a file with its own table UUID.
func IsEmptyFirstVersion(ctx context.Context, s storage.Storage, file ListedFile) bool {
	if ParseMetastoreNumber(file.Name) != 0 {
		return false
	}
	m, err := ReadFile(ctx, s, file.Location, nil)
	return err == nil && len(m.Snapshots()) == 0
}

// ListObsoleteFiles returns the classified files that are ancestors, and that version does not name.
func ListObsoleteFiles(version *Version, files []ListedFile) []ListedFile {
	history := newVersionHistory(version)
	return slices.DeleteFunc(slices.Clone(files), func(f ListedFile) bool { return f.Relation != RelationAncestor || history.isLoggedName[f.Name] })
}
