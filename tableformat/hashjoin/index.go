package hashjoin

import (
	"icefs/tableformat/batch"
)

// keyIndex is an open-addressing hash table of rows with distinct keys.
type keyIndex struct {
	keyCount int
	rows     *batch.Batch // nil until the first addRows
	slots    []indexSlot  // a power of two, and at most half full
	scratch  scratch
}

type indexSlot struct {
	hash       uint32
	rowPlusOne int32 // zero in a free slot
}

// reset keeps the memory.
func (x *keyIndex) reset() {
	if clear(x.slots); x.rows != nil {
		x.rows.Reset()
	}
}

// addRows fails at the first repeated key, so an input with one key in all rows is never loaded whole.
func (x *keyIndex) addRows(b *batch.Batch) error {
	if x.rows == nil {
		x.rows = b.CloneEmpty()
	}
	firstRow := x.rows.Len
	x.rows.AppendRange(b, 0, b.Len)
	x.growSlots()
	x.scratch.hashKeys(b, x.keyCount)
	for row, hash := range x.scratch.hashes {
		slot := x.findSlot(b, row, uint32(hash))
		if slot.rowPlusOne != 0 {
			return &RepeatedKeyError{Row: b.Take([]int32{int32(row)})}
		}
		*slot = indexSlot{hash: uint32(hash), rowPlusOne: int32(firstRow + row + 1)}
	}
	return nil
}

func (x *keyIndex) growSlots() {
	slotCount := max(len(x.slots), 1)
	for slotCount < 2*x.rows.Len {
		slotCount *= 2
	}
	if slotCount == len(x.slots) {
		return
	}
	slots, mask := make([]indexSlot, slotCount), uint32(slotCount-1)
	for _, slot := range x.slots {
		if slot.rowPlusOne == 0 {
			continue
		}
		i := slot.hash & mask
		for slots[i].rowPlusOne != 0 {
			i = (i + 1) & mask
		}
		slots[i] = slot
	}
	x.slots = slots
}

// findSlot returns the slot with the key of a row of b, or else the free slot for it.
func (x *keyIndex) findSlot(b *batch.Batch, row int, hash uint32) *indexSlot {
	mask := uint32(len(x.slots) - 1)
	for i := hash & mask; ; i = (i + 1) & mask {
		slot := &x.slots[i]
		if slot.rowPlusOne == 0 || slot.hash == hash && haveEqualKeys(x.keyCount, b, row, x.rows, int(slot.rowPlusOne-1)) {
			return slot
		}
	}
}

// findRows appends each row of probe that has a key of x to probeRows, and the row of x with that key to buildRows.
func (x *keyIndex) findRows(probe *batch.Batch, probeRows, buildRows []int32) (_, _ []int32) {
	x.scratch.hashKeys(probe, x.keyCount)
	for row, hash := range x.scratch.hashes {
		if slot := x.findSlot(probe, row, uint32(hash)); slot.rowPlusOne != 0 {
			probeRows, buildRows = append(probeRows, int32(row)), append(buildRows, slot.rowPlusOne-1)
		}
	}
	return probeRows, buildRows
}
