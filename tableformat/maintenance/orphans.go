package maintenance

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"icefs/tableformat"
	"icefs/tableformat/base/progress"
	"icefs/tableformat/commit"
	"icefs/tableformat/metadata"
	"icefs/tableformat/storage"
)

// RemoveOrphans deletes the files under the table's location that are older than olderThan and that no
// snapshot needs, of this table or of any other in the catalog. It does not list a write.data.path elsewhere.
//
// It lists first and then reloads the table, so that a file committed during the listing is reachable.
func RemoveOrphans(ctx context.Context, t *tableformat.Table, olderThan time.Duration) (result CleanupResult, err error) {
	now, w := time.Now(), t.Warehouse()
	listed, err := refreshForCleanup(ctx, t)
	if err != nil {
		return result, err
	}
	var files fileListing
	if err := errors.Join(files.addTree(ctx, listed.Storage, listed.Metadata.Location(), true), files.addStateFiles(ctx, listed)); err != nil {
		return result, fmt.Errorf("listing the table's files: %w", err)
	}
	inventory, err := loadMetadataInventory(ctx, w, listed, files.listMetadataFiles(), func() (*tableformat.State, error) {
		return refreshForCleanup(ctx, t)
	})
	if err != nil {
		return result, err
	}
	state := inventory.state
	mayHaveFilesInLocation := func(f metadata.ListedFile) bool {
		return storage.IsWithin(state.Metadata.Location(), f.Location) && !metadata.IsEmptyFirstVersion(ctx, state.Storage, f)
	}
	if err := inventory.checkNoOtherTable(mayHaveFilesInLocation); err != nil {
		return result, err
	}
	retained, err := collectRetainedFiles(ctx, w, inventory)
	if err != nil {
		return result, fmt.Errorf("cannot determine which files are in use, so nothing was deleted: %w", err)
	}
	isObsolete := map[string]bool{}
	for _, file := range metadata.ListObsoleteFiles(state.Version, inventory.files) {
		isObsolete[storage.Canonicalize(file.Location)] = true
	}
	var orphans, metadataFiles []fileRef
	for _, f := range files {
		subject := getChecksumSubject(f.location)
		if retained.contains(f.location) || retained.contains(subject) || !isOlder(f.modTime, now.Add(-olderThan)) {
			continue
		}
		name, isRecent := path.Base(subject), now.Sub(f.modTime) < writeGracePeriod
		isAttachment := f.location == commit.GetAttachmentLocation(listed.Metadata, path.Base(f.location))
		switch {
		case metadata.HasFileSuffix(name) && isRecent && !isObsolete[storage.Canonicalize(subject)]:
			// Its commit may be in progress.
		case metadata.HasFileSuffix(f.location):
			metadataFiles = append(metadataFiles, f.fileRef)
		case (metadata.IsWriterFileName(name) || isAttachment) && isRecent:
			result.SkippedRecentCount++
		default:
			orphans = append(orphans, f.fileRef)
		}
	}
	if orphans, err = result.skipSharedFiles(ctx, w, state, orphans, allTables); err == nil {
		// These files have the table's UUID, but the table may be registered under a second name.
		metadataFiles, err = result.skipSharedFiles(ctx, w, state, metadataFiles, overlappingTables)
	}
	if err != nil {
		return CleanupResult{}, fmt.Errorf("nothing was deleted: %w", err)
	}
	if err = result.Deleted.deleteMetadataFiles(ctx, inventory, metadataFiles); err == nil {
		err = result.Deleted.deleteFiles(ctx, state.Storage, orphans)
	}
	return result, err
}

// collectRetainedFiles returns the reachable files, the attachments, other tables' metadata files,
// and the files of the versions that another catalog may have committed.
func collectRetainedFiles(ctx context.Context, w *tableformat.Warehouse, inventory *metadataInventory) (fileNameSet, error) {
	retained, err := collectReachableFiles(ctx, inventory.state)
	for _, location := range commit.ListAttachments(inventory.state.Metadata) {
		retained.add(location)
	}
	for _, file := range inventory.files {
		if file.Relation == metadata.RelationOtherTable {
			retained.add(file.Location)
		}
	}
	// A writer whose commit failed has deleted its manifests.
	walker := reachableFileWalker{visit: retained.addFile, isIgnorable: func(err error) bool { return errors.Is(err, fs.ErrNotExist) }}
	for i := 0; i < len(inventory.unconfirmed) && err == nil; i++ {
		walker.state = w.NewUncachedState(inventory.state.Name, inventory.unconfirmed[i])
		err = walker.walkTable(ctx)
	}
	return retained, err
}

// fileListing has the orphan candidates of a table.
type fileListing []listedFile

type listedFile struct {
	fileRef
	modTime time.Time
}

func (l *fileListing) listMetadataFiles() (files []metadata.ListedFile) {
	for _, f := range *l {
		if metadata.HasFileSuffix(f.location) {
			info := storage.FileInfo{Name: path.Base(f.location), Size: f.size, ModTime: f.modTime}
			files = append(files, metadata.ListedFile{Location: f.location, FileInfo: info})
		}
	}
	return files
}

// addTree adds the files below directory, except symbolic links, nested tables and
// hidden names, which belong to other programs.
func (l *fileListing) addTree(ctx context.Context, store storage.Storage, directory string, isRoot bool) error {
	entries, err := store.List(ctx, directory)
	if !isRoot && errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if !isRoot && slices.ContainsFunc(entries, func(e storage.FileInfo) bool { return e.IsDir && e.Name == "metadata" }) {
		if isNested, err := isTableLocation(ctx, store, directory); isNested || err != nil {
			return err
		}
	}
	for _, e := range entries {
		location := storage.Join(directory, e.Name)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case e.IsLink || isHidden(e):
		case e.IsDir:
			if err := l.addTree(ctx, store, location, false); err != nil {
				return err
			}
		default:
			*l = append(*l, listedFile{fileRef{location, e.Size}, e.ModTime})
		}
	}
	progress.Report(ctx, int64(len(*l)), 0, "files listed")
	return nil
}

// addStateFiles adds the files directly in the table's state directory, which addTree skips as hidden.
func (l *fileListing) addStateFiles(ctx context.Context, state *tableformat.State) error {
	directory := commit.GetStateDirectory(state.Metadata)
	entries, err := state.Storage.List(ctx, directory)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, e := range slices.DeleteFunc(entries, func(e storage.FileInfo) bool { return e.IsDir || e.IsLink }) {
		*l = append(*l, listedFile{fileRef{storage.Join(directory, e.Name), e.Size}, e.ModTime})
	}
	return err
}

// isHidden follows Hadoop, except for the directories of a partition field such
// as _c0, checksums, and the temporary files of commits.
func isHidden(e storage.FileInfo) bool {
	if !strings.HasPrefix(e.Name, ".") && !strings.HasPrefix(e.Name, "_") {
		return false
	}
	if e.IsDir {
		return !strings.Contains(e.Name, "=")
	}
	if subject := getChecksumSubject(e.Name); subject != e.Name {
		return isHidden(storage.FileInfo{Name: subject})
	}
	return !strings.HasSuffix(e.Name, ".tmp")
}

// getChecksumSubject returns the file NAME for Hadoop's checksum file .NAME.crc, and any other location unchanged.
func getChecksumSubject(location string) string {
	directory, name := path.Split(location)
	if len(name) > len("..crc") && name[0] == '.' && strings.HasSuffix(name, ".crc") {
		return directory + name[1:len(name)-len(".crc")]
	}
	return location
}
