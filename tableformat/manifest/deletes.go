package manifest

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/partition"
	"icefs/tableformat/storage"
)

// deleteIndex finds the delete files that apply to a data file. Each list is
// sorted by data sequence number.
type deleteIndex struct {
	fileCount int64
	// byDataPath has deletion vectors, and position delete files that reference a single data file.
	byDataPath                       map[string][]*datafile.File
	positionDeletes, equalityDeletes map[partitionID][]*datafile.File
	// globalDeletes has the equality deletes of unpartitioned specs, which apply everywhere.
	globalDeletes []*datafile.File
}

type partitionID struct {
	spec int
	key  string
}

func newPartitionID(spec int, values []batch.Value) partitionID {
	return partitionID{spec, partition.EncodeKey(values)}
}

// loadDeleteIndex shares one index among all snapshots with the same delete manifests.
func (f *LiveFiles) loadDeleteIndex(ctx context.Context) (*deleteIndex, error) {
	if d := f.deleteIndex.Load(); d != nil {
		return d, nil
	}
	hash := sha256.New()
	for _, m := range f.deleteManifests {
		fmt.Fprintf(hash, "%s %d\x00", f.reader.getManifestKey(m), m.Sequence)
	}
	d, err := f.reader.store.deleteIndexes.GetOrCompute(ctx, [32]byte(hash.Sum(nil)), func() (*deleteIndex, error) {
		return f.reader.buildDeleteIndex(ctx, f.deleteManifests)
	})
	if err == nil {
		f.deleteIndex.Store(d)
	}
	return d, err
}

func (r *Reader) buildDeleteIndex(ctx context.Context, manifests []*Manifest) (*deleteIndex, error) {
	if _, err := r.loadIndexes(ctx, manifests); err != nil {
		return nil, err
	}
	var all []*datafile.File
	for _, m := range manifests {
		err := r.forEachEntry(ctx, m, nil, (*indexEntry).isLive, func(e Entry) error {
			all = append(all, e.File)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	slices.SortFunc(all, func(a, b *datafile.File) int {
		return cmp.Or(cmp.Compare(a.DataSequence, b.DataSequence), strings.Compare(a.Path, b.Path))
	})
	d := &deleteIndex{
		fileCount:       int64(len(all)),
		byDataPath:      map[string][]*datafile.File{},
		positionDeletes: map[partitionID][]*datafile.File{},
		equalityDeletes: map[partitionID][]*datafile.File{},
	}
	for _, f := range all {
		id, target := newPartitionID(f.SpecID, f.Partition), f.GetOnlyReferencedPath()
		switch {
		case f.Content == iceberg.EntryContentData:
			return nil, fmt.Errorf("a delete manifest lists the data file %s", f.Path)
		case target != "":
			d.byDataPath[target] = append(d.byDataPath[target], f)
			// Impala omits the default filesystem from manifest paths, but includes it in delete files.
			if _, _, unqualified := storage.SplitLocation(target); unqualified != target {
				d.byDataPath[unqualified] = append(d.byDataPath[unqualified], f)
			}
		case f.IsDeletionVector():
			return nil, fmt.Errorf("a deletion vector in %s has no referenced_data_file", f.Path)
		case f.Content == iceberg.EntryContentPosDeletes:
			d.positionDeletes[id] = append(d.positionDeletes[id], f)
		case isUnpartitioned(r.specs()[f.SpecID]):
			d.globalDeletes = append(d.globalDeletes, f)
		default:
			d.equalityDeletes[id] = append(d.equalityDeletes[id], f)
		}
	}
	return d, nil
}

func isUnpartitioned(spec *partition.Spec) bool {
	return !slices.ContainsFunc(spec.Fields, func(f partition.Field) bool { return !f.IsVoid() })
}

// needsBounds reports whether newTask reads the statistics of the files of g.
func (d *deleteIndex) needsBounds(g *PartitionFiles) bool {
	return len(d.globalDeletes) > 0 || len(d.equalityDeletes) > 0 && len(d.equalityDeletes[newPartitionID(g.Spec.ID, g.Values)]) > 0
}

// newTask finds the delete files that apply to f, by the specification's rules for scan planning.
func (d *deleteIndex) newTask(r *Reader, f *datafile.File) (datafile.Task, error) {
	task := datafile.Task{File: f}
	if f.Content != iceberg.EntryContentData {
		return task, fmt.Errorf("a data manifest lists the delete file %s", f.Path)
	}
	if d.fileCount == 0 {
		return task, nil
	}
	id := newPartitionID(f.SpecID, f.Partition)
	targeted := sliceFromSequence(d.byDataPath[f.Path], f.DataSequence)
	if i := slices.IndexFunc(targeted, (*datafile.File).IsDeletionVector); i >= 0 {
		if slices.ContainsFunc(targeted[i+1:], (*datafile.File).IsDeletionVector) {
			return task, fmt.Errorf("the data file %s has more than one deletion vector", f.Path)
		}
		// A deletion vector includes all earlier position deletes.
		task.Deletes = append(task.Deletes, targeted[i])
	} else {
		task.Deletes = append(task.Deletes, targeted...)
		for _, deletes := range sliceFromSequence(d.positionDeletes[id], f.DataSequence) {
			if mayReferencePath(deletes, f.Path) {
				task.Deletes = append(task.Deletes, deletes)
			}
		}
	}
	for _, candidates := range [...][]*datafile.File{d.equalityDeletes[id], d.globalDeletes} {
		for _, deletes := range sliceFromSequence(candidates, f.DataSequence+1) {
			if r.mayDeleteByEquality(deletes, f) {
				task.Deletes = append(task.Deletes, deletes)
			}
		}
	}
	return task, nil
}

func sliceFromSequence(sorted []*datafile.File, sequence int64) []*datafile.File {
	i, _ := slices.BinarySearchFunc(sorted, sequence, func(f *datafile.File, n int64) int { return cmp.Compare(f.DataSequence, n) })
	return sorted[i:]
}

func mayReferencePath(deletes *datafile.File, path string) bool {
	c, ok := deletes.Stats.FindColumn(datafile.DeletedPathID)
	if !ok || c.Lower == nil || c.Upper == nil {
		return true
	}
	isSchemeOmitted := strings.HasPrefix(path, "/") && !bytes.HasPrefix(c.Upper, []byte("/"))
	return isSchemeOmitted || string(c.Lower) <= path && path <= string(c.Upper)
}

func (r *Reader) mayDeleteByEquality(deletes, f *datafile.File) bool {
	for _, id := range deletes.EqualityIDs {
		t, ok := r.findColumnType(id).(iceberg.PrimitiveType)
		if ok && !deletes.GetColumnRange(*r.specs()[deletes.SpecID], id, t).Overlaps(f.GetColumnRange(*r.specs()[f.SpecID], id, t)) {
			return false
		}
	}
	return true
}
