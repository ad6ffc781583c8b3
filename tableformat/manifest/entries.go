package manifest

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"unsafe"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/format/avro"
	"icefs/tableformat/partition"
)

// ReadEntries returns every entry of m, in its order, with inheritance applied.
func (r *Reader) ReadEntries(ctx context.Context, m Manifest) ([]Entry, error) {
	return r.SelectEntries(ctx, m, nil)
}

// SelectEntries is ReadEntries for the partitions that may have rows that satisfy filter.
func (r *Reader) SelectEntries(ctx context.Context, m Manifest, filter partition.Filter) (entries []Entry, err error) {
	if !r.MayMatch(m, filter) {
		return nil, nil
	}
	err = r.forEachEntry(ctx, &m, filter, func(*indexEntry) bool { return true }, func(e Entry) error {
		entries = append(entries, e)
		return nil
	})
	return entries, err
}

// ReadChanges returns the data and delete files that snapshot added. Removed files go to a callback, because they may be all the
// files of a large table.
func (r *Reader) ReadChanges(ctx context.Context, snapshot *table.Snapshot, removed func(*datafile.File)) (added []*datafile.File, err error) {
	list, err := r.ReadList(ctx, snapshot)
	if err != nil {
		return nil, err
	}
	changed := func(e *indexEntry) bool { return e.status != iceberg.EntryStatusEXISTING }
	for i := range list {
		m := &list[i]
		if m.SnapshotID != snapshot.SnapshotID || m.AddedFiles+m.DeletedFiles == 0 {
			continue
		}
		err := r.forEachEntry(ctx, m, nil, changed, func(e Entry) error {
			switch {
			case e.File.SnapshotID != snapshot.SnapshotID:
			case e.Status == iceberg.EntryStatusADDED:
				added = append(added, e.File)
			default:
				removed(e.File)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return added, nil
}

// forEachEntry yields the entries that include accepts, in the partitions that may satisfy filter. It uses manifest order, so that
// it loads each detail chunk once.
func (r *Reader) forEachEntry(ctx context.Context, m *Manifest, filter partition.Filter, include func(*indexEntry) bool, yield func(Entry) error) error {
	spec, err := r.GetSpec(m.SpecID)
	if err != nil {
		return err
	}
	index, err := r.loadIndex(ctx, m)
	if err != nil {
		return err
	}
	type entryRef struct {
		details            detailsPosition
		groupIndex, offset int
	}
	var selected []entryRef
	from, to := index.findGroups(getKeyPrefix(spec, filter))
	partitions := make([][]batch.Value, to-from)
	for i := from; i < to; i++ {
		g := index.getGroup(i)
		if partitions[i-from], err = parsePartitionKey(g.key); err != nil {
			return err
		}
		if datafile.MatchPartition(spec, partitions[i-from], filter) == datafile.MatchNone {
			continue
		}
		for !g.entries.IsAtEnd() {
			offset := g.entries.Offset
			if e := g.readEntry(); include(&e) {
				selected = append(selected, entryRef{e.details, i, offset})
			}
		}
	}
	slices.SortFunc(selected, func(a, b entryRef) int {
		return cmp.Or(a.details.chunk.segment-b.details.chunk.segment,
			a.details.chunk.ordinal-b.details.chunk.ordinal, a.details.offset-b.details.offset)
	})

	loader := fileLoader{reader: r, manifest: m, index: index}
	for _, s := range selected {
		g := index.getGroup(s.groupIndex)
		g.entries.Offset = s.offset
		e, f := g.readEntry(), new(datafile.File)
		loader.setIndexFields(&g, &e, partitions[s.groupIndex-from], f)
		if err := loader.loadDetails(ctx, &e, f); err != nil {
			return err
		}
		if err := yield(Entry{Status: e.status, File: f}); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// getKeyPrefix returns the common key prefix of the partitions of spec that satisfy filter.
func getKeyPrefix(spec partition.Spec, filter partition.Filter) (prefix []byte) {
	for _, field := range spec.Fields {
		i := slices.IndexFunc(filter, func(term partition.Term) bool { return term.Field.IsEquivalent(field) })
		if i < 0 || field.IsVoid() {
			break
		}
		prefix = filter[i].Value.AppendKey(prefix)
	}
	return prefix
}

// fileLoader converts the entries of one index to datafile.Files.
type fileLoader struct {
	reader   *Reader
	manifest *Manifest
	index    *manifestIndex

	chunkID chunkID
	chunk   []byte
	path    []byte
}

// setIndexFields sets f to the fields of e. Until loadDetails, f.Path aliases a buffer that the next call overwrites.
func (loader *fileLoader) setIndexFields(g *entryGroup, e *indexEntry, values []batch.Value, f *datafile.File) {
	loader.path = loader.index.appendPath(loader.path[:0], g, e)
	*f = datafile.File{
		Content: e.content, Path: unsafe.String(unsafe.SliceData(loader.path), len(loader.path)), Format: fileFormats[e.formatIndex],
		SpecID: loader.manifest.SpecID, Partition: values,
		RowCount: e.rowCount, Size: e.size, DataSequence: e.dataSequence,
	}
	if f.DataSequence == inheritedSequence {
		f.DataSequence = loader.manifest.Sequence
	}
}

// loadDetails sets the other fields of f, and copies f.Path.
func (loader *fileLoader) loadDetails(ctx context.Context, e *indexEntry, f *datafile.File) (err error) {
	if loader.chunk == nil || loader.chunkID != e.details.chunk {
		if err := ctx.Err(); err != nil {
			return err
		}
		loader.chunkID = e.details.chunk
		if loader.chunk, err = loader.reader.loadDetailChunk(ctx, loader.manifest, loader.index, loader.chunkID); err != nil {
			return err
		}
	}
	f.Path = strings.Clone(f.Path)
	readDetails(&avro.Cursor{Data: loader.chunk, Offset: e.details.offset}, loader.manifest, loader.index.rowBases[loader.chunkID.segment], f)
	return nil
}
