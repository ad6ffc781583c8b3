package hashjoin

import (
	"bytes"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/zeebo/xxh3"

	"icefs/tableformat/batch"
)

// scratch holds reusable buffers for one batch.
type scratch struct {
	hashes []uint64
	rows   []int32
}

var scratchPool = sync.Pool{New: func() any { return new(scratch) }}

func takeScratch() *scratch { return scratchPool.Get().(*scratch) }

// hashKeys sets s.hashes to the hash of each row's key.
func (s *scratch) hashKeys(b *batch.Batch, keyCount int) {
	hashes := slices.Grow(s.hashes[:0], b.Len)[:b.Len]
	clear(hashes)
	for _, key := range b.Columns[:keyCount] {
		switch batch.GetLayout(key.Type) {
		case batch.LayoutInt32:
			hashIntegers(hashes, key.Int32)
		case batch.LayoutInt64:
			hashIntegers(hashes, key.Int64)
		default:
			for row := range hashes {
				hashes[row] = mixHash(hashes[row], xxh3.Hash(key.BytesAt(row)))
			}
		}
	}
	s.hashes = hashes
}

func hashIntegers[T int32 | int64](hashes []uint64, values []T) {
	for row, value := range values[:len(hashes)] {
		hashes[row] = mixHash(hashes[row], uint64(value))
	}
}

// mixHash has two rounds, since the high bits choose a bucket and a filter word, and the low bits a slot and filter bits.
func mixHash(hash, word uint64) uint64 {
	hi, lo := bits.Mul64(hash^word^0x2d358dccaa6c78a5, 0x9e3779b97f4a7c15)
	hi, lo = bits.Mul64(hi^lo, 0xd6e8feb86659fd93)
	return hi ^ lo
}

// scaleHash maps hash to [0, count).
func scaleHash(hash uint64, count int) int {
	scaled, _ := bits.Mul64(hash, uint64(count))
	return int(scaled)
}

func hasNullKey(b *batch.Batch, keyCount int, row int32) bool {
	return slices.ContainsFunc(b.Columns[:keyCount], func(key *batch.Vector) bool { return key.IsNull(int(row)) })
}

func haveEqualKeys(keyCount int, a *batch.Batch, rowA int, b *batch.Batch, rowB int) bool {
	for i, key := range a.Columns[:keyCount] {
		var isEqual bool
		switch other := b.Columns[i]; {
		case len(key.Int64) > 0:
			isEqual = key.Int64[rowA] == other.Int64[rowB]
		case len(key.Int32) > 0:
			isEqual = key.Int32[rowA] == other.Int32[rowB]
		default:
			isEqual = bytes.Equal(key.BytesAt(rowA), other.BytesAt(rowB))
		}
		if !isEqual {
			return false
		}
	}
	return true
}

// bloomFilter keeps the three bits of a hash in one word, so that a test is one memory access.
type bloomFilter []atomic.Uint64

func newBloomFilter(keyCount int64) bloomFilter {
	const keysPerWord, maxWordCount = 3, 2 << 20
	return make(bloomFilter, min(1+keyCount/keysPerWord, maxWordCount))
}

func getFilterBits(hash uint64) uint64 { return 1<<(hash&63) | 1<<(hash>>6&63) | 1<<(hash>>12&63) }

func (f bloomFilter) add(hash uint64) { f[scaleHash(hash, len(f))].Or(getFilterBits(hash)) }

func (f bloomFilter) mayContain(hash uint64) bool {
	return getFilterBits(hash)&^f[scaleHash(hash, len(f))].Load() == 0
}
