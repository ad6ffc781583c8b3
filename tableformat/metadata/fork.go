package metadata

import (
	"context"
	"path"
	"slices"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
)

// CheckNoFork fails if the classified files show that the table is also registered in another catalog and has commits there.
//
// A file that is named by the other convention (Hadoop or metastore) proves a fork. Metastores share one convention, so a
// single commit elsewhere is indistinguishable from a failed commit here, and the proof is an unlogged file whose parent is
// unlogged too. The other unlogged versions are returned if they are newer than the current snapshot: their files must be
// kept.
func CheckNoFork(ctx context.Context, version *Version, files []ListedFile) (unconfirmed []*Version, _ error) {
	isHadoop := version.FileID.Number > 0
	isUnlogged := map[string]bool{}
	var otherCatalogFiles, unloggedFiles []ListedFile
	for _, file := range files {
		isUnlogged[file.Name] = file.Relation == RelationUnlogged
		switch {
		case file.Relation == RelationOtherTable || file.Relation == RelationIncomplete || file.Size == 0:
		case isHadoop && ParseMetastoreNumber(file.Name) >= 0, file.GetHadoopNumber(version) > version.FileID.Number:
			otherCatalogFiles = append(otherCatalogFiles, file)
		case file.Relation == RelationUnlogged:
			unloggedFiles = append(unloggedFiles, file)
		}
	}
	if err := checkOtherCatalogFiles(ctx, version, otherCatalogFiles); err != nil {
		return nil, err
	}
	for _, file := range slices.Backward(unloggedFiles) {
		m, err := readIfValid(ctx, version, file)
		if err != nil {
			return nil, err
		}
		if m == nil {
			continue
		}
		if log := slices.Collect(m.PreviousFiles()); len(log) > 0 && isUnlogged[path.Base(log[len(log)-1].MetadataFile)] {
			return nil, newForkError(version, file)
		}
		if current := version.Metadata.CurrentSnapshot(); !isHadoop && (current == nil || current.TimestampMs < m.LastUpdatedMillis()) {
			unconfirmed = append(unconfirmed, &Version{Location: file.Location, Metadata: m, Storage: version.Storage})
		}
	}
	return unconfirmed, nil
}

// checkOtherCatalogFiles checks the valid file with the highest version number among those named by the other convention.
func checkOtherCatalogFiles(ctx context.Context, version *Version, files []ListedFile) error {
	slices.SortFunc(files, CompareVersionNumbers)
	for _, file := range slices.Backward(files) {
		m, err := readIfValid(ctx, version, file)
		switch {
		case err == nil && m == nil:
			continue
		case file.Relation == RelationUnlogged || err == nil && hasDivergedSnapshotLog(m, version.Metadata):
			return newForkError(version, file)
		case err != nil:
			return err
		}
		return checkNotRegisteredSince(ctx, version, files, m.LastUpdatedMillis())
	}
	return nil
}

// checkNotRegisteredSince fails on an unlogged file with the number 0 that is newer than sinceMs. A metastore restarts at 0
// when it registers a Hadoop version, so files from before the table's migration can have higher numbers.
func checkNotRegisteredSince(ctx context.Context, version *Version, files []ListedFile, sinceMs int64) error {
	for _, file := range files {
		if file.Relation != RelationUnlogged || ParseMetastoreNumber(file.Name) != 0 {
			continue
		}
		m, err := readIfValid(ctx, version, file)
		if err != nil {
			return err
		}
		if m != nil && m.LastUpdatedMillis() > sinceMs {
			return newForkError(version, file)
		}
	}
	return nil
}

// hasDivergedSnapshotLog detects a fork that is older than the metadata log of m.
func hasDivergedSnapshotLog(other, m table.Metadata) bool {
	isShared := map[table.SnapshotLogEntry]bool{}
	for entry := range m.SnapshotLogs() {
		isShared[entry] = true
	}
	log := slices.Collect(other.SnapshotLogs())
	for i, entry := range slices.Backward(log) {
		if isShared[entry] {
			return i < len(log)-1 && !hasGapAfter(m, entry)
		}
	}
	return false
}

// hasGapAfter reports whether the snapshots that followed entry in the log of m have expired.
// PyIceberg then keeps entry, where Java drops it too.
func hasGapAfter(m table.Metadata, entry table.SnapshotLogEntry) bool {
	log := slices.Collect(m.SnapshotLogs())
	index := slices.Index(log, entry) + 1
	if index == len(log) {
		return false
	}
	next := m.SnapshotByID(log[index].SnapshotID)
	return next != nil && next.TimestampMs > entry.TimestampMs && (next.ParentSnapshotID == nil || m.SnapshotByID(*next.ParentSnapshotID) == nil)
}

// readIfValid returns nil for a file that is corrupt or missing.
func readIfValid(ctx context.Context, version *Version, file ListedFile) (table.Metadata, error) {
	m, err := ReadFile(ctx, version.Storage, file.Location, version)
	if IsMissingOrCorrupt(err) {
		return nil, nil
	}
	return m, err
}

func newForkError(version *Version, file ListedFile) error {
	return &UnusableError{
		location: version.Metadata.Location(), properties: version.Metadata.Properties(),
		error: errkind.NotPermitted.Errorf("the table has commits in another catalog: %s has its UUID and is not in the history of %s; "+
			"mount that catalog with --catalog, or, to discard those commits, move their metadata files out of the table's directory",
			file.Location, path.Base(version.Location)),
	}
}
