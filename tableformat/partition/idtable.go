package partition

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
)

// idTable assigns consecutive ids to distinct (parent id, value) pairs. It is an open-addressing hash
// table, because a Go map costs several times as much per row.
type idTable struct {
	slots      []idSlot
	shift      uint8
	longValues []string // by id: the value, if its word is a hash
}

type idSlot struct {
	word      uint64
	parent    uint32 // twice the parent id, plus one for a null value
	idPlusOne int32  // zero in a free slot
}

// A string of up to maxPackedBytes is stored in its word, with its length in the top byte. The word of
// a longer string is its hash, with hashedBit set.
const (
	maxPackedBytes = 7
	hashedBit      = 1 << 63
)

var hashSeed = maphash.MakeSeed()

// refineIDs replaces each row's id with the id of the pair (id, value).
func (n *idTable) refineIDs(ids []int32, r *transformedColumn) {
	if n.slots == nil {
		n.resize(256)
	}
	for row, id := range ids {
		parent, word := uint32(id)*2, uint64(0)
		var longValue []byte
		switch {
		case r.isNull(row):
			parent++
		case !r.usesBytes:
			word = uint64(r.words[row])
		default:
			b := r.getBytes(row)
			if len(b) > maxPackedBytes {
				word, longValue = maphash.Bytes(hashSeed, b)|hashedBit, b
			} else {
				word = packBytes(b)
			}
		}
		for i := n.getHomeSlot(parent, word); ; i = (i + 1) & (len(n.slots) - 1) {
			s := &n.slots[i]
			if s.idPlusOne == 0 {
				ids[row] = n.add(s, parent, word, longValue)
				break
			}
			if s.word == word && s.parent == parent && (longValue == nil || n.longValues[s.idPlusOne-1] == string(longValue)) {
				ids[row] = s.idPlusOne - 1
				break
			}
		}
	}
}

func packBytes(b []byte) uint64 {
	length := uint64(len(b))
	if cap(b) < 8 {
		var padded [8]byte
		copy(padded[:], b)
		b = padded[:]
	}
	return binary.LittleEndian.Uint64(b[:8])&(1<<(8*length)-1) | length<<56
}

func (n *idTable) getHomeSlot(parent uint32, word uint64) int {
	hi, lo := bits.Mul64(word+uint64(parent)*0xd6e8feb86659fd93, 0x9e3779b97f4a7c15)
	return int((hi ^ lo) >> (n.shift & 63))
}

func (n *idTable) add(free *idSlot, parent uint32, word uint64, longValue []byte) int32 {
	n.longValues = append(n.longValues, string(longValue))
	*free = idSlot{word: word, parent: parent, idPlusOne: int32(len(n.longValues))}
	if 4*len(n.longValues) > len(n.slots) {
		n.resize(2 * len(n.slots))
	}
	return int32(len(n.longValues) - 1)
}

func (n *idTable) resize(size int) {
	old := n.slots
	n.slots, n.shift = make([]idSlot, size), uint8(64-bits.TrailingZeros(uint(size)))
	for _, s := range old {
		if s.idPlusOne == 0 {
			continue
		}
		i := n.getHomeSlot(s.parent, s.word)
		for n.slots[i].idPlusOne != 0 {
			i = (i + 1) & (size - 1)
		}
		n.slots[i] = s
	}
}
