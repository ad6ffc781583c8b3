package fanout

import (
	"encoding/binary"
	"slices"

	"icefs/tableformat/spill"
)

// spillChain is a partition's spilled rows. Each record on disk links to the previous one, so memory
// holds only the last extent, regardless of the number of spills.
type spillChain struct {
	last spill.Extent
	size int
}

// recordHeaderBytes is the size of a record's header: the previous record's extent, and this record's row count.
const recordHeaderBytes = 24

// appendRecord fills in the header of record, which packed rows follow, and writes it.
func (c *spillChain) appendRecord(file *spill.File, record []byte, rowCount int) (err error) {
	binary.LittleEndian.PutUint64(record, uint64(c.last.Offset))
	binary.LittleEndian.PutUint64(record[8:], uint64(c.last.Size))
	binary.LittleEndian.PutUint64(record[16:], uint64(rowCount))
	c.size += len(record)
	c.last, err = file.Write(record)
	return err
}

// readRows reads all records of c into memory, which has c.size bytes, and returns their rows in order.
func (c spillChain) readRows(file *spill.File, memory []byte) ([]rowRange, error) {
	var ranges []rowRange
	for extent := c.last; extent.Size > 0; {
		record, err := file.Read(extent, memory[:extent.Size:extent.Size])
		if err != nil {
			return nil, err
		}
		memory = memory[extent.Size:]
		ranges = append(ranges, rowRange{data: record[recordHeaderBytes:], to: int(binary.LittleEndian.Uint64(record[16:]))})
		extent = spill.Extent{Offset: int64(binary.LittleEndian.Uint64(record)), Size: int64(binary.LittleEndian.Uint64(record[8:]))}
	}
	slices.Reverse(ranges)
	return ranges, nil
}
