package input

import (
	"bytes"
	"encoding/binary"
	"io"

	"icefs/tableformat/format/avro"
	"icefs/tableformat/format/orc"
)

// MagicSize is the number of leading bytes that identify a file's format.
const MagicSize = 4

// IsTruncationDetectable reports whether a file that starts with head fails to load if it is truncated. That holds for
// ORC too, but a text may start with its magic number.
func IsTruncationDetectable(head []byte) bool {
	return isCompressed(head) || bytes.HasPrefix(head, []byte(parquetMagic))
}

// MayBeTruncated reports whether a file may be plain text without a final line terminator, or is Avro, which has no
// mark at its end. head and tail are its first and last bytes. In UTF-16LE a zero byte follows the terminator.
func MayBeTruncated(head, tail []byte) bool {
	tail = bytes.TrimSuffix(tail, []byte{0})
	return bytes.HasPrefix(head, []byte(avro.Magic)) ||
		len(head) > 0 && !IsTruncationDetectable(head) && (len(tail) == 0 || !isLineTerminator(tail[len(tail)-1]))
}

// MayHaveFooter reports whether head starts with the magic number of Parquet or ORC.
func MayHaveFooter(head []byte) bool {
	return bytes.HasPrefix(head, []byte(parquetMagic)) || bytes.HasPrefix(head, []byte(orc.Magic))
}

// HasFooter reports whether file starts and ends as a complete Parquet or ORC file does.
func HasFooter(file io.ReaderAt, size int64) bool {
	return hasParquetFooter(file, size) || orc.HasPostscript(file, size)
}

// hasParquetFooter reports whether file starts and ends as a complete Parquet file does:
// with a 4-byte magic number at each end, and a 4-byte footer size before the second.
func hasParquetFooter(file io.ReaderAt, size int64) bool {
	var footerSize [4]byte
	_, err := file.ReadAt(footerSize[:], size-8)
	return err == nil && hasParquetMagicAt(file, 0) && hasParquetMagicAt(file, size-4) &&
		int64(binary.LittleEndian.Uint32(footerSize[:])) <= size-12
}

func hasParquetMagicAt(file io.ReaderAt, offset int64) bool {
	var magic [len(parquetMagic)]byte
	n, _ := file.ReadAt(magic[:], offset)
	return string(magic[:n]) == parquetMagic
}
