package cache

import (
	"crypto/sha256"
	"hash/crc32"
	"io"
	"os"
	"sync"
)

// keyDigest is the hash of a key, which may be long and contain any bytes.
type keyDigest [20]byte

func hashKey(key string) keyDigest {
	sum := sha256.Sum256([]byte(key))
	return keyDigest(sum[:len(keyDigest{})])
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// computeChecksum includes the key, so that intact bytes under another key fail the check.
func (d keyDigest) computeChecksum(value []byte) uint32 {
	return crc32.Update(crc32.Checksum(d[:], castagnoli), castagnoli, value)
}

var readBuffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

// computeFileChecksum is computeChecksum for the content of f. It does not move the file offset.
func (d keyDigest) computeFileChecksum(f *os.File) (sum uint32, size int64, err error) {
	buffer := readBuffers.Get().(*[128 << 10]byte)
	defer readBuffers.Put(buffer)
	sum = d.computeChecksum(nil)
	for err == nil {
		var n int
		n, err = f.ReadAt(buffer[:], size)
		sum = crc32.Update(sum, castagnoli, buffer[:n])
		size += int64(n)
	}
	if err == io.EOF {
		err = nil
	}
	return sum, size, err
}
