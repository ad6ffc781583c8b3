package manifest

import (
	"bytes"

	"icefs/tableformat/datafile"
	"icefs/tableformat/format/avro"
)

// entryDetails has the fields of a manifest entry that indexEntry omits.
type entryDetails struct {
	hasSnapshot  bool
	snapshotID   int64
	fileSequence int64 // or inheritedSequence
	rowIDSource  rowIDSource
	firstRowID   int64 // for inheritedRowID, relative to the start of the segment
	sortOrderID  int   // or -1

	contentOffset, contentSize  int64
	referencedPath, keyMetadata []byte
	splitOffsets, equalityIDs   []int64
	stats                       datafile.Stats
}

type rowIDSource int8

const (
	noRowID rowIDSource = iota
	explicitRowID
	inheritedRowID
)

func (d *entryDetails) appendTo(dst []byte) []byte {
	dst = avro.AppendBoolean(dst, d.hasSnapshot)
	for _, n := range [...]int64{
		d.snapshotID, d.fileSequence, int64(d.rowIDSource), d.firstRowID, int64(d.sortOrderID), d.contentOffset, d.contentSize,
	} {
		dst = avro.AppendLong(dst, n)
	}
	dst = avro.AppendBytes(avro.AppendBytes(dst, d.referencedPath), d.keyMetadata)
	dst = avro.AppendLongArray(avro.AppendLongArray(dst, d.splitOffsets), d.equalityIDs)
	return avro.AppendBytes(dst, d.stats)
}

// readDetails sets the detail fields of f, and applies inheritance from m.
func readDetails(c *avro.Cursor, m *Manifest, rowBase int64, f *datafile.File) {
	hasSnapshot := c.ReadBoolean()
	if f.SnapshotID = c.ReadLong(); !hasSnapshot {
		f.SnapshotID = m.SnapshotID
	}
	if f.FileSequence = c.ReadLong(); f.FileSequence == inheritedSequence {
		f.FileSequence = m.Sequence
	}
	switch source, firstRow := rowIDSource(c.ReadLong()), c.ReadLong(); {
	case source == explicitRowID:
		f.FirstRowID = new(firstRow)
	case source == inheritedRowID && m.FirstRowID != nil:
		f.FirstRowID = new(*m.FirstRowID + rowBase + firstRow)
	}
	if order := c.ReadInt(); order >= 0 {
		f.SortOrderID = new(order)
	}
	f.ContentOffset, f.ContentSize = c.ReadLong(), c.ReadLong()
	f.ReferencedFile = string(c.ReadBytes())
	if key := c.ReadBytes(); len(key) > 0 {
		f.KeyMetadata = bytes.Clone(key)
	}
	f.SplitOffsets = avro.ReadLongArray[int64](c, nil)
	f.EqualityIDs = avro.ReadLongArray[int](c, nil)
	if stats := c.ReadBytes(); len(stats) > 0 {
		f.Stats = bytes.Clone(stats) // A subslice would retain the whole chunk.
	}
}
