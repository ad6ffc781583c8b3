package manifest

import (
	"bytes"
	"fmt"
	"slices"
	"sync"

	"github.com/apache/iceberg-go"
	"github.com/google/uuid"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/avro"
	"icefs/tableformat/partition"
)

// entryLayout maps the Avro schema of one manifest to its partition spec.
type entryLayout struct {
	schema *avro.Type
	// specFieldIndexes has, for each field of the partition record, its index in the spec or -1.
	specFieldIndexes []int
	specFieldCount   int
}

func (r *Reader) resolveLayout(schema *avro.Type, spec partition.Spec) (*entryLayout, error) {
	if err := requireFields(schema, idStatus, idDataFile); err != nil {
		return nil, err
	}
	file := schema.FindField(idDataFile)
	if err := requireFields(file, idPath, idFormat, idRecordCount, idFileSize); err != nil {
		return nil, err
	}
	var stored []avro.Field
	if record := file.FindField(idPartition); record != nil {
		for _, t := range append([]*avro.Type{record}, record.Branches...) {
			stored = append(stored, t.Fields...)
		}
	}
	layout := &entryLayout{schema: schema, specFieldIndexes: slices.Repeat([]int{-1}, len(stored)), specFieldCount: len(spec.Fields)}
	for i, field := range spec.Fields {
		index := slices.IndexFunc(stored, func(f avro.Field) bool { return f.ID == field.ID })
		if index < 0 && len(stored) == len(spec.Fields) && !slices.ContainsFunc(spec.Fields, func(f partition.Field) bool { return f.ID == stored[i].ID }) {
			index = i // format v1 did not always record the ids
		}
		if index >= 0 {
			layout.specFieldIndexes[index] = i
		} else if _, exists := r.currentSchema().FindTypeByID(field.SourceID); exists && !field.IsVoid() {
			return nil, fmt.Errorf("the Avro schema has no values for partition field %q", field.Name)
		}
	}
	return layout, nil
}

// segmentDecoder decodes a segment: consecutive Avro blocks of a manifest. It does not allocate for each entry, and is pooled.
type segmentDecoder struct {
	layout *entryLayout
	// storeChunk receives each full chunk, and must not retain it.
	storeChunk func(chunkID, []byte)

	// indexEntries has a partition key and an indexEntry for each entry. Each pathSuffix is a whole path.
	indexEntries       []byte
	inheritingRowCount int64
	// chunk is the detail chunk being filled. The caller stores the last one.
	chunk   []byte
	chunkID chunkID

	entry           indexEntry
	details         entryDetails
	partitionValues []batch.Value
	partitionKey    []byte
	stats           statsDecoder
}

const chunkBytes = 64 << 10

var segmentDecoders = sync.Pool{New: func() any { return &segmentDecoder{stats: statsDecoder{indexByID: map[int]int{}}} }}

func newSegmentDecoder(layout *entryLayout, number int, store func(chunkID, []byte)) *segmentDecoder {
	d := segmentDecoders.Get().(*segmentDecoder)
	d.layout, d.storeChunk, d.chunkID = layout, store, chunkID{segment: number}
	d.partitionValues = make([]batch.Value, layout.specFieldCount)
	return d
}

func (d *segmentDecoder) release() {
	clear(d.stats.indexByID)
	*d = segmentDecoder{indexEntries: d.indexEntries[:0], chunk: d.chunk[:0], stats: statsDecoder{d.stats.columns[:0], d.stats.indexByID}}
	segmentDecoders.Put(d)
}

func (d *segmentDecoder) decodeEntry(c *avro.Cursor) error {
	d.entry = indexEntry{dataSequence: inheritedSequence}
	d.details = entryDetails{
		fileSequence: inheritedSequence, sortOrderID: -1,
		splitOffsets: d.details.splitOffsets[:0], equalityIDs: d.details.equalityIDs[:0], stats: d.details.stats[:0],
	}
	clear(d.partitionValues)
	for _, field := range d.layout.schema.Fields {
		t := c.ResolveUnion(field.Type)
		if t == nil {
			continue
		}
		switch field.ID {
		case idStatus:
			status := c.ReadLong()
			if status < 0 || status > int64(iceberg.EntryStatusDELETED) {
				return errkind.Unsupported.Errorf("an entry has the unknown status %d", status)
			}
			d.entry.status = iceberg.ManifestEntryStatus(status)
		case idSnapshotID:
			d.details.hasSnapshot, d.details.snapshotID = true, c.ReadLong()
		case idDataSequence:
			d.entry.dataSequence = c.ReadLong()
		case idFileSequence:
			d.details.fileSequence = c.ReadLong()
		case idDataFile:
			if err := d.decodeDataFile(c, t); err != nil {
				return err
			}
		default:
			c.SkipValue(t)
		}
	}
	if len(d.entry.pathSuffix) == 0 || d.entry.rowCount < 0 || d.entry.size < 0 {
		return fmt.Errorf("invalid entry: file_path is %q, record_count %d, file_size_in_bytes %d",
			d.entry.pathSuffix, d.entry.rowCount, d.entry.size)
	}
	d.emitEntry()
	return nil
}

func (d *segmentDecoder) decodeDataFile(c *avro.Cursor, record *avro.Type) (err error) {
	for _, field := range record.Fields {
		t := c.ResolveUnion(field.Type)
		if t == nil {
			continue
		}
		switch field.ID {
		case idContent:
			content := c.ReadLong()
			if content < 0 || content > int64(iceberg.EntryContentEqDeletes) {
				return errkind.Unsupported.Errorf("a file has the unknown content %d", content)
			}
			d.entry.content = iceberg.ManifestEntryContent(content)
		case idPath:
			d.entry.pathSuffix = c.ReadBytes()
		case idFormat:
			d.entry.formatIndex, err = findFormatIndex(c.ReadBytes())
		case idPartition:
			err = d.decodePartition(c, t)
		case idRecordCount:
			d.entry.rowCount = c.ReadLong()
		case idFileSize:
			d.entry.size = c.ReadLong()
		case idColumnSizes, idValueCounts, idNullCounts, idNaNCounts, idLowerBounds, idUpperBounds:
			d.stats.readColumnMap(c, t, field.ID)
		case idKeyMetadata:
			d.details.keyMetadata = c.ReadBytes()
		case idSplitOffsets:
			d.details.splitOffsets = avro.ReadLongArray(c, d.details.splitOffsets)
		case idEqualityIDs:
			d.details.equalityIDs = avro.ReadLongArray(c, d.details.equalityIDs)
		case idSortOrderID:
			d.details.sortOrderID = c.ReadInt()
		case idFirstRowID:
			d.details.rowIDSource, d.details.firstRowID = explicitRowID, c.ReadLong()
		case idReferencedDataFile:
			d.details.referencedPath = c.ReadBytes()
		case idContentOffset:
			d.details.contentOffset = c.ReadLong()
		case idContentSize:
			d.details.contentSize = c.ReadLong()
		default:
			c.SkipValue(t)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func findFormatIndex(name []byte) (byte, error) {
	for i, format := range fileFormats {
		if bytes.EqualFold(name, []byte(format)) {
			return byte(i), nil
		}
	}
	return 0, errkind.Unsupported.Errorf("a file has the unknown format %q", name)
}

// decodePartition uses the types in the manifest's schema, so the result does not depend on later schema evolution.
func (d *segmentDecoder) decodePartition(c *avro.Cursor, record *avro.Type) error {
	for i, field := range record.Fields {
		switch t, specIndex := c.ResolveUnion(field.Type), d.layout.specFieldIndexes[i]; {
		case t == nil:
		case specIndex < 0:
			c.SkipValue(t)
		default:
			var ok bool
			if d.partitionValues[specIndex], ok = readPartitionValue(c, t); !ok {
				return fmt.Errorf("the value of partition field id %d is damaged or has an unsupported type", field.ID)
			}
		}
	}
	return nil
}

func readPartitionValue(c *avro.Cursor, t *avro.Type) (batch.Value, bool) {
	var data []byte
	switch t.Kind {
	case avro.Boolean:
		return batch.Int(int64(min(c.ReadFixed(1)[0], 1))), true
	case avro.Long:
		return batch.Int(c.ReadLong()), true
	case avro.Float:
		return batch.Float(float64(c.ReadFloat())), true
	case avro.Double:
		return batch.Float(c.ReadDouble()), true
	case avro.Bytes:
		data = c.ReadBytes()
	case avro.Fixed:
		data = c.ReadFixed(t.Size)
	default:
		return batch.Value{}, false
	}
	switch {
	case t.LogicalType == "decimal":
		return batch.DecimalFromBytes(data)
	case t.LogicalType == "uuid" && len(data) != len(uuid.UUID{}):
		id, err := uuid.ParseBytes(data)
		return batch.Bytes(string(id[:])), err == nil
	}
	return batch.Bytes(string(data)), true
}

func (d *segmentDecoder) emitEntry() {
	if d.details.rowIDSource == noRowID && d.entry.isLive() && d.entry.content == iceberg.EntryContentData {
		d.details.rowIDSource, d.details.firstRowID = inheritedRowID, d.inheritingRowCount
		d.inheritingRowCount += d.entry.rowCount
	}
	d.details.stats = d.stats.flushColumns(d.details.stats)

	if len(d.chunk) >= chunkBytes {
		d.storeChunk(d.chunkID, d.chunk)
		d.chunk = d.chunk[:0]
		d.chunkID.ordinal++
	}
	d.entry.details = detailsPosition{d.chunkID, len(d.chunk)}
	d.chunk = d.details.appendTo(d.chunk)
	d.partitionKey = partition.AppendKey(d.partitionKey[:0], d.partitionValues)
	d.indexEntries = d.entry.appendTo(avro.AppendBytes(d.indexEntries, d.partitionKey))
}
