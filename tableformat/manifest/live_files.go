package manifest

import (
	"context"
	"slices"
	"sync/atomic"
	"weak"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/datafile"
	"icefs/tableformat/partition"
)

// LiveFiles is the live files of one snapshot. It is safe for concurrent use, and retains only the manifest list and the delete
// files.
type LiveFiles struct {
	reader *Reader
	// The manifests that have live files, oldest first.
	dataManifests, deleteManifests []*Manifest
	deleteIndex                    atomic.Pointer[deleteIndex]
	// indexes saves a Store lookup for each data manifest. The pointers are weak, so that the Store controls eviction.
	indexes []atomic.Pointer[weak.Pointer[manifestIndex]]
}

// LoadLiveFiles reads the manifest list of snapshot. A nil snapshot has no files.
func (r *Reader) LoadLiveFiles(ctx context.Context, snapshot *table.Snapshot) (*LiveFiles, error) {
	list, err := r.ReadList(ctx, snapshot)
	if err != nil {
		return nil, err
	}
	files := &LiveFiles{reader: r}
	for i := range slices.Backward(list) {
		m := &list[i]
		if m.LiveFileCount() == 0 {
			continue
		}
		if _, err := r.GetSpec(m.SpecID); err != nil {
			return nil, newReadError(m.Path, err)
		}
		if m.Content == iceberg.ManifestContentData {
			files.dataManifests = append(files.dataManifests, m)
		} else {
			files.deleteManifests = append(files.deleteManifests, m)
		}
	}
	files.indexes = make([]atomic.Pointer[weak.Pointer[manifestIndex]], len(files.dataManifests))
	return files, nil
}

// ListSpecIDs returns the sorted ids of the partition specs that have live data files.
func (f *LiveFiles) ListSpecIDs() []int {
	var ids []int
	for _, m := range f.dataManifests {
		if !slices.Contains(ids, m.SpecID) {
			ids = append(ids, m.SpecID)
		}
	}
	slices.Sort(ids)
	return ids
}

// loadMatchingIndexes loads the index of each of dataManifests[first:] that may satisfy filter, and also returns its position
// there.
func (f *LiveFiles) loadMatchingIndexes(ctx context.Context, first int, filter partition.Filter) (positions []int, indexes []*manifestIndex, err error) {
	var manifests []*Manifest
	for i, m := range f.dataManifests {
		if i >= first && f.reader.MayMatch(*m, filter) {
			positions, manifests = append(positions, i), append(manifests, m)
		}
	}
	indexes, err = f.reader.loadIndexes(ctx, manifests)
	return positions, indexes, err
}

// ForEachTask yields each data file whose partition and bounds allow rows that satisfy filter. The order is deterministic, and the
// caller may retain the tasks.
func (f *LiveFiles) ForEachTask(ctx context.Context, filter partition.Filter, yield func(datafile.Task) error) error {
	positions, _, err := f.loadMatchingIndexes(ctx, 0, filter)
	if err != nil || len(positions) == 0 {
		return err
	}
	deletes, err := f.loadDeleteIndex(ctx)
	if err != nil {
		return err
	}
	for _, position := range positions {
		spec := f.reader.specs()[f.dataManifests[position].SpecID]
		err := f.reader.forEachEntry(ctx, f.dataManifests[position], filter, (*indexEntry).isLive, func(e Entry) error {
			if e.File.Match(*spec, filter) == datafile.MatchNone {
				return nil
			}
			task, err := deletes.newTask(f.reader, e.File)
			if err != nil {
				return err
			}
			return yield(task)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// DetailLevel selects the fields that ScanPartition sets.
type DetailLevel bool

const (
	// IndexFieldsOnly guarantees only Content, Path, Format, SpecID, Partition, RowCount, Size and DataSequence. The File and its
	// Path are valid until yield returns.
	IndexFieldsOnly DetailLevel = false
	// AllFields sets every field, and the caller may retain the File.
	AllFields DetailLevel = true
)

// FileRef identifies a file of one LiveFiles in 12 bytes.
type FileRef struct {
	group  groupRef
	offset uint32
}

// ScanPartition yields the data files of g with their delete files, in a deterministic order.
func (f *LiveFiles) ScanPartition(ctx context.Context, g *PartitionFiles, detail DetailLevel, yield func(FileRef, datafile.Task) error) error {
	deletes, err := f.loadDeleteIndex(ctx)
	if err != nil {
		return err
	}
	needsDetails := detail == AllFields || deletes.needsBounds(g)
	file := new(datafile.File)
	loader := fileLoader{reader: f.reader}
	for _, p := range g.groups {
		if err := f.selectManifest(ctx, &loader, p); err != nil {
			return err
		}
		for stored := loader.index.getGroup(int(p.groupIndex)); !stored.entries.IsAtEnd(); {
			ref := FileRef{p, uint32(stored.entries.Offset)}
			e := stored.readEntry()
			if !e.isLive() {
				continue
			}
			loader.setIndexFields(&stored, &e, g.Values, file)
			if needsDetails {
				if err := loader.loadDetails(ctx, &e, file); err != nil {
					return err
				}
			}
			task, err := deletes.newTask(f.reader, file)
			if err != nil {
				return err
			}
			if err := yield(ref, task); err != nil {
				return err
			}
			if detail == AllFields {
				file = new(datafile.File)
			}
		}
	}
	return ctx.Err()
}

// GetTask returns the task, with all fields, of a file that ScanPartition yielded.
func (f *LiveFiles) GetTask(ctx context.Context, ref FileRef) (datafile.Task, error) {
	deletes, err := f.loadDeleteIndex(ctx)
	if err != nil {
		return datafile.Task{}, err
	}
	loader := fileLoader{reader: f.reader}
	if err := f.selectManifest(ctx, &loader, ref.group); err != nil {
		return datafile.Task{}, err
	}
	stored := loader.index.getGroup(int(ref.group.groupIndex))
	stored.entries.Offset = int(ref.offset)
	values, err := parsePartitionKey(stored.key)
	if err != nil {
		return datafile.Task{}, err
	}
	e, file := stored.readEntry(), new(datafile.File)
	loader.setIndexFields(&stored, &e, values, file)
	if err := loader.loadDetails(ctx, &e, file); err != nil {
		return datafile.Task{}, err
	}
	return deletes.newTask(f.reader, file)
}

// selectManifest points loader at the manifest of p.
func (f *LiveFiles) selectManifest(ctx context.Context, loader *fileLoader, p groupRef) (err error) {
	loader.manifest, loader.chunk = f.dataManifests[p.manifestIndex], nil
	if cached := f.indexes[p.manifestIndex].Load(); cached != nil {
		if loader.index = cached.Value(); loader.index != nil {
			return nil
		}
	}
	if loader.index, err = f.reader.loadIndex(ctx, loader.manifest); err == nil {
		f.indexes[p.manifestIndex].Store(new(weak.Make(loader.index)))
	}
	return err
}
