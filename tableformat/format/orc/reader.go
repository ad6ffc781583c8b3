// Package orc reads ORC files, as the ORC v1 specification defines them.
//
// A file is a sequence of stripes, and a stripe has a few streams for each column. A stream is read and decompressed
// one chunk at a time (stream.go), and its runs are expanded (rle.go) into the vector of its column (column.go). So the
// memory of a stripe is one chunk for each stream, its dictionaries, and one batch.
//
// No buffer is allocated for a length that the file declares, until that length is checked against a limit. The
// decoders report errors with abort, which every exported function converts to its error result.
package orc

import (
	"bytes"
	"errors"
	"io"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/format/filefield"
)

const (
	// Magic starts a file, and ends its postscript.
	Magic          = "ORC"
	maxFooterBytes = 64 << 20
)

// Reader reads one ORC file. It is safe for concurrent use.
type Reader struct {
	file          io.ReaderAt
	codec         uint64
	maxChunkBytes int
	stripes       []stripeInfo
	fields        []filefield.Field
	// kinds is indexed by column id.
	kinds []typeKind

	isJavaWriter, isSparkWriter, isIcebergWriter bool
	calendar                                     uint64
}

// stripeInfo is the location of a stripe. Its footer follows its streams.
type stripeInfo struct {
	offset, streamBytes, footerBytes, rowCount int64
}

// abortError is the panic value of abort.
type abortError struct{ cause error }

func abort(err error) { panic(abortError{err}) }

func abortAsDamaged(format string, args ...any) {
	abort(errkind.Invalid.Errorf("the ORC file is damaged: "+format, args...))
}

// recoverAbort, when deferred, stores the argument of abort in err.
func recoverAbort(err *error) {
	switch cause := recover().(type) {
	case nil:
	case abortError:
		*err = cause.cause
	default:
		panic(cause)
	}
}

var errNoPostscript = errkind.Invalid.Errorf("the file does not end as ORC does, with a postscript: it is truncated or has another format")

// HasPostscript reports whether file starts and ends as a complete ORC file does.
func HasPostscript(file io.ReaderAt, size int64) bool {
	err := func() (err error) {
		defer recoverAbort(&err)
		readPostscript(file, size)
		return nil
	}()
	return err == nil
}

func readPostscript(file io.ReaderAt, size int64) (postscript protoMessage, footerOffset, footerBytes int64) {
	const footerLength, magic = 1, 8000
	head, tail := make([]byte, len(Magic)), make([]byte, min(size, 256))
	if size <= int64(len(Magic)) {
		abort(errNoPostscript)
	}
	readAt(file, head, 0)
	readAt(file, tail, size-int64(len(tail)))
	tail, length := tail[:len(tail)-1], int(tail[len(tail)-1])
	if string(head) != Magic || length > len(tail) || !bytes.Contains(tail[len(tail)-length:], []byte(Magic)) {
		abort(errNoPostscript)
	}
	postscript = parseMessage(tail[len(tail)-length:])
	footerEnd := size - 1 - int64(length)
	if postscript.getString(magic) != Magic || postscript.varints[footerLength] > uint64(footerEnd) {
		abort(errNoPostscript)
	}
	footerBytes = int64(postscript.varints[footerLength])
	return postscript, footerEnd - footerBytes, footerBytes
}

func readAt(file io.ReaderAt, p []byte, offset int64) {
	switch n, err := file.ReadAt(p, offset); {
	case n == len(p):
	case err == nil || errors.Is(err, io.EOF):
		abortAsDamaged("it ends at offset %d, before its recorded size", offset+int64(n))
	default:
		abort(err)
	}
}

// Open reads a file's footer.
func Open(file io.ReaderAt, size int64) (_ *Reader, err error) {
	defer errkind.Recover(&err)
	defer recoverAbort(&err)
	const compression, compressionBlockSize, version, metadataLength = 2, 3, 4, 5
	const stripes, types, metadata, numberOfRows, writer, encryption, calendar = 3, 4, 5, 6, 9, 10, 11
	postscript, footerOffset, footerBytes := readPostscript(file, size)
	if v := postscript.getString(version); v != "" && v[0] != 0 {
		return nil, errkind.Unsupported.Errorf("the ORC file has the major version %d, and icefs reads only 0.11 and 0.12", v[0])
	}
	r := &Reader{file: file, codec: postscript.varints[compression], maxChunkBytes: defaultChunkBytes}
	if declared := postscript.varints[compressionBlockSize]; declared > 0 && r.codec != codecNone {
		r.maxChunkBytes = int(min(declared, maxChunkBytes))
	}
	footer := r.readMessage(footerOffset, footerBytes)
	if footer.byteFields[encryption] != nil {
		return nil, errkind.Unsupported.Errorf("the ORC file is encrypted")
	}
	_, r.isSparkWriter = footer.getPairs(metadata)["org.apache.spark.version"]
	r.isJavaWriter, r.calendar = footer.varints[writer] == 0, footer.varints[calendar]
	r.parseSchema(footer.byteFields[types])
	r.parseStripes(footer.byteFields[stripes], footerOffset, footer.varints[numberOfRows])
	r.checkNotConcatenated(footerOffset - int64(postscript.varints[metadataLength]))
	return r, nil
}

// readMessage reads the footer of the file or of a stripe.
func (r *Reader) readMessage(offset, size int64) protoMessage {
	chunks := acquireChunkReader()
	defer chunkReaders.Put(chunks)
	data := (&stream{reader: r, chunks: chunks, offset: offset, end: offset + size}).peek(maxFooterBytes + 1)
	if len(data) > maxFooterBytes {
		abort(errkind.TooLarge.Errorf("an ORC footer has more than %d bytes", maxFooterBytes))
	}
	return parseMessage(data)
}

func (r *Reader) parseStripes(messages [][]byte, footerOffset int64, declaredRowCount uint64) {
	const offset, indexLength, dataLength, footerLength, numberOfRows = 1, 2, 3, 4, 5
	const maxRowCount = 1 << 40
	var rowCount uint64
	end, limit := uint64(len(Magic)), uint64(footerOffset)
	for i, message := range messages {
		m := parseMessage(message).varints
		start, streamBytes := m[offset], m[indexLength]+m[dataLength]
		if start < end || max(start, m[indexLength], m[dataLength], m[footerLength]) > limit || start+streamBytes+m[footerLength] > limit {
			abortAsDamaged("stripe %d is outside the file or overlaps another", i)
		}
		if m[numberOfRows] > maxRowCount {
			abortAsDamaged("stripe %d counts %d rows", i, m[numberOfRows])
		}
		end, rowCount = start+streamBytes+m[footerLength], rowCount+m[numberOfRows]
		r.stripes = append(r.stripes, stripeInfo{int64(start), int64(streamBytes), int64(m[footerLength]), int64(m[numberOfRows])})
	}
	if rowCount != declaredRowCount {
		abortAsDamaged("its footer counts %d rows, but its stripes have %d", declaredRowCount, rowCount)
	}
}

// checkNotConcatenated detects a footer that belongs to a file that starts later. Its offsets would select the rows of the first.
func (r *Reader) checkNotConcatenated(metadataOffset int64) {
	start := metadataOffset - int64(len(Magic))
	if len(r.stripes) > 0 {
		last := r.stripes[len(r.stripes)-1]
		start = metadataOffset - (last.offset + last.streamBytes + last.footerBytes)
	}
	var magic [len(Magic)]byte
	if n, _ := r.file.ReadAt(magic[:], max(start, 0)); start > 0 && string(magic[:n]) == Magic {
		abortAsDamaged("another ORC file starts at offset %d; ORC files cannot be concatenated", start)
	}
}

// Fields returns the file's top-level columns. Copy before changing them.
func (r *Reader) Fields() []filefield.Field { return r.fields }

// GetGroupCount returns the number of stripes.
func (r *Reader) GetGroupCount() int { return len(r.stripes) }

// GetRowCount returns the number of rows in a stripe.
func (r *Reader) GetRowCount(stripe int) int64 { return r.stripes[stripe].rowCount }

// HasJulianDates reports whether the values of field before 1582-10-15 are in the Julian calendar. ReadGroup does not convert them.
func (r *Reader) HasJulianDates(field filefield.Field) bool {
	const unknown, julianGregorian = 0, 1
	if kind := r.kinds[field.Index]; kind != kindDate && kind != kindTimestamp && kind != kindInstant {
		return false
	}
	// Iceberg stores proleptic values, and leaves the flag at Java's default.
	return !r.isIcebergWriter && (r.calendar == julianGregorian || r.calendar == unknown && r.isJavaWriter)
}
