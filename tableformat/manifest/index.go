package manifest

import (
	"bytes"
	"encoding/binary"
	"maps"
	"slices"
	"sort"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
	"icefs/tableformat/format/avro"
)

// manifestIndex has the fields of one manifest that a listing needs. It is a view of cached bytes,
// which use Avro's binary encoding except in groupOffsets:
//
//	rowBases       for each segment, the number of earlier rows that inherit a row id
//	inlineDetails  the only detail chunk of a small manifest, or empty
//	pathPrefix     the common prefix of the first paths of all groups
//	groupOffsets   the start of each group and the end of the last, as uint32
//	groupData      the entryGroups, sorted by key
//
// The encoding is versioned in fileKey.String.
type manifestIndex struct {
	size          int
	rowBases      []int64
	inlineDetails []byte
	pathPrefix    []byte
	groupOffsets  []byte
	groupData     []byte
}

func parseIndex(data []byte) *manifestIndex {
	c := avro.Cursor{Data: data}
	index := &manifestIndex{size: len(data), rowBases: make([]int64, c.ReadInt())}
	for i := range index.rowBases {
		index.rowBases[i] = c.ReadLong()
	}
	index.inlineDetails, index.pathPrefix, index.groupOffsets = c.ReadBytes(), c.ReadBytes(), c.ReadBytes()
	index.groupData = data[c.Offset:]
	return index
}

func (index *manifestIndex) groupCount() int { return len(index.groupOffsets)/4 - 1 }

// entryGroup is the entries of one partition in one manifest. key encodes the partition values.
type entryGroup struct {
	key       []byte
	liveCount int
	firstPath []byte // without pathPrefix
	entries   avro.Cursor
}

func (index *manifestIndex) getGroup(i int) entryGroup {
	start, end := binary.LittleEndian.Uint32(index.groupOffsets[4*i:]), binary.LittleEndian.Uint32(index.groupOffsets[4*i+4:])
	c := avro.Cursor{Data: index.groupData[start:end]}
	g := entryGroup{key: c.ReadBytes(), liveCount: c.ReadInt(), firstPath: c.ReadBytes()}
	g.entries = c
	return g
}

// findGroups returns the range of groups whose keys start with prefix.
func (index *manifestIndex) findGroups(prefix []byte) (from, to int) {
	from = sort.Search(index.groupCount(), func(i int) bool { return bytes.Compare(index.getGroup(i).key, prefix) >= 0 })
	to = from + sort.Search(index.groupCount()-from, func(i int) bool { return !bytes.HasPrefix(index.getGroup(from+i).key, prefix) })
	return from, to
}

func parsePartitionKey(key []byte) (values []batch.Value, err error) {
	for len(key) > 0 && err == nil {
		var v batch.Value
		v, key, err = batch.ReadKey(key)
		values = append(values, v)
	}
	return values, err
}

var fileFormats = [...]iceberg.FileFormat{iceberg.ParquetFile, iceberg.OrcFile, iceberg.AvroFile, iceberg.PuffinFile}

// inheritedSequence marks a sequence number that an entry inherits from its manifest.
const inheritedSequence = -1

// indexEntry has the fields of a manifest entry that the index stores.
type indexEntry struct {
	status      iceberg.ManifestEntryStatus
	content     iceberg.ManifestEntryContent
	formatIndex byte // into fileFormats

	rowCount, size int64
	dataSequence   int64
	details        detailsPosition

	// The path is the first sharedPrefixLength bytes of the group's first path, followed by pathSuffix.
	sharedPrefixLength int
	pathSuffix         []byte
}

// detailsPosition locates an entry's details. Positions increase in manifest order.
type detailsPosition struct {
	chunk  chunkID
	offset int
}

type chunkID struct{ segment, ordinal int }

func (e *indexEntry) isLive() bool { return e.status != iceberg.EntryStatusDELETED }

func (e *indexEntry) appendTo(dst []byte) []byte {
	dst = append(dst, byte(e.status)|byte(e.content)<<2|e.formatIndex<<4)
	for _, n := range [...]int64{
		e.rowCount, e.size, e.dataSequence,
		int64(e.details.chunk.segment), int64(e.details.chunk.ordinal), int64(e.details.offset), int64(e.sharedPrefixLength),
	} {
		dst = avro.AppendLong(dst, n)
	}
	return avro.AppendBytes(dst, e.pathSuffix)
}

func readIndexEntry(c *avro.Cursor) indexEntry {
	flags := c.ReadFixed(1)[0]
	return indexEntry{
		status:      iceberg.ManifestEntryStatus(flags & 3),
		content:     iceberg.ManifestEntryContent(flags >> 2 & 3),
		formatIndex: flags >> 4,
		rowCount:    c.ReadLong(), size: c.ReadLong(), dataSequence: c.ReadLong(),
		details:            detailsPosition{chunkID{c.ReadInt(), c.ReadInt()}, c.ReadInt()},
		sharedPrefixLength: c.ReadInt(), pathSuffix: c.ReadBytes(),
	}
}

func (g *entryGroup) readEntry() indexEntry { return readIndexEntry(&g.entries) }

func (index *manifestIndex) appendPath(dst []byte, g *entryGroup, e *indexEntry) []byte {
	inStem := min(e.sharedPrefixLength, len(index.pathPrefix))
	return append(append(append(dst, index.pathPrefix[:inStem]...), g.firstPath[:e.sharedPrefixLength-inStem]...), e.pathSuffix...)
}

// indexBuilder builds an index from the segments of a manifest, added in order.
type indexBuilder struct {
	rowBases           []int64
	inheritingRowCount int64
	liveCount          int64
	entryBytes         int
	groups             map[string]*groupBuilder
}

type groupBuilder struct {
	liveCount int
	firstPath []byte
	entries   []byte
	// fullSlices precede entries. Splitting at groupSliceBytes bounds the cost of growing a slice.
	fullSlices [][]byte
}

const groupSliceBytes = 1 << 20

func (b *indexBuilder) addSegment(r *segmentDecoder) {
	b.rowBases = append(b.rowBases, b.inheritingRowCount)
	b.inheritingRowCount += r.inheritingRowCount
	for c := (avro.Cursor{Data: r.indexEntries}); !c.IsAtEnd(); {
		key, e := c.ReadBytes(), readIndexEntry(&c)
		g := b.groups[string(key)]
		if g == nil {
			g = &groupBuilder{firstPath: bytes.Clone(e.pathSuffix)}
			b.groups[string(key)] = g
		}
		e.sharedPrefixLength = measureCommonPrefix(g.firstPath, e.pathSuffix)
		e.pathSuffix = e.pathSuffix[e.sharedPrefixLength:]
		if len(g.entries) >= groupSliceBytes {
			g.fullSlices, g.entries = append(g.fullSlices, g.entries), nil
		}
		before := len(g.entries)
		g.entries = e.appendTo(g.entries)
		b.entryBytes += len(g.entries) - before
		if e.isLive() {
			g.liveCount++
			b.liveCount++
		}
	}
}

func measureCommonPrefix(a, b []byte) int {
	n, limit := 0, min(len(a), len(b))
	for n+8 <= limit && binary.LittleEndian.Uint64(a[n:]) == binary.LittleEndian.Uint64(b[n:]) {
		n += 8
	}
	for n < limit && a[n] == b[n] {
		n++
	}
	return n
}

func (b *indexBuilder) encodeIndex(details []byte) []byte {
	keys := slices.Sorted(maps.Keys(b.groups))
	var pathPrefix []byte
	size := b.entryBytes
	for i, key := range keys {
		g := b.groups[key]
		if i == 0 {
			pathPrefix = g.firstPath
		}
		pathPrefix = pathPrefix[:measureCommonPrefix(pathPrefix, g.firstPath)]
		size += len(key) + len(g.firstPath) + 12
	}
	size += 32 + 10*len(b.rowBases) + len(details) - (len(keys)-1)*len(pathPrefix)

	data := avro.AppendLong(make([]byte, 0, size), len(b.rowBases))
	for _, base := range b.rowBases {
		data = avro.AppendLong(data, base)
	}
	data = avro.AppendBytes(avro.AppendBytes(data, details), pathPrefix)
	data = avro.AppendBytes(data, make([]byte, 4*len(keys)+4))
	body := len(data)
	for i, key := range keys {
		g := b.groups[key]
		data = avro.AppendLong(avro.AppendBytes(data, key), g.liveCount)
		data = avro.AppendBytes(data, g.firstPath[len(pathPrefix):])
		for _, entries := range g.fullSlices {
			data = append(data, entries...)
		}
		data = append(data, g.entries...)
		binary.LittleEndian.PutUint32(data[body-4*(len(keys)-i):], uint32(len(data)-body))
	}
	return data
}
