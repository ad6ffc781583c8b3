package orc

import (
	"context"
	"errors"
	"fmt"
	"math/bits"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/filefield"
)

const (
	maxBatchRows     = 16 << 10
	targetBatchBytes = 1 << 20
	// batchBytesPerColumn enlarges the batches of wide files, so that each has enough rows.
	batchBytesPerColumn = 1 << 10
	// maxBatchBytes bounds a batch of several rows.
	maxBatchBytes = 16 << 20
	// maxDictionaryBytes bounds all dictionaries of a stripe.
	maxDictionaryBytes = 512 << 20
	// typicalExpansion is an estimate of the ratio of decoded to stored bytes.
	typicalExpansion = 4
)

// The values of Stream.Kind.
const (
	streamPresent        = 0
	streamData           = 1
	streamLength         = 2
	streamDictionaryData = 3
	streamSecondary      = 5
)

type streamKey struct{ column, kind uint64 }

// stripeReader decodes the rows of one stripe from its start.
type stripeReader struct {
	reader    *Reader
	streams   map[streamKey]*stream
	encodings [][]byte // ColumnEncoding messages, by column id
	zoneName  string

	dictionaryBytes int
	// freeBytes is the memory that the current batch may still use.
	freeBytes int
	// integers and secondaries hold the values of one column while it is decoded.
	integers, secondaries []int64
}

// EstimateReadMemory returns the memory that ReadGroup needs for all columns of a stripe.
func (r *Reader) EstimateReadMemory(stripe int) int {
	decodedBytes := typicalExpansion * r.stripes[stripe].streamBytes
	chunkBytes := 2 * int64(len(r.kinds)) * int64(r.maxChunkBytes)
	dictionaryBytes := r.stripes[stripe].streamBytes / 2
	return int(min(decodedBytes, chunkBytes+dictionaryBytes) + min(decodedBytes, 4*targetBatchBytes))
}

// ReadGroup yields the rows of one stripe in order, as batches with a column for each of fields. A batch is valid until
// yield returns.
func (r *Reader) ReadGroup(ctx context.Context, stripe int, fields []filefield.Field, yield func(*batch.Batch) error) (err error) {
	defer errkind.Recover(&err)
	info := r.stripes[stripe]
	if info.rowCount == 0 {
		return nil
	}
	rowBytes := 8*int64(len(r.kinds)) + typicalExpansion*info.streamBytes/info.rowCount
	fittingRows := (targetBatchBytes + batchBytesPerColumn*int64(len(r.kinds))) / rowBytes
	batchRowCount := int64(1) << (bits.Len64(uint64(min(max(fittingRows, 1), maxBatchRows))) - 1)
	// The size of a batch is known only while it is decoded. If it is too large, the stripe is decoded again in smaller
	// batches. Their row counts are powers of two, so the rows that were yielded end at a batch boundary.
	var yieldedRowCount int64
	for {
		err := r.decodeStripe(info, fields, batchRowCount, func(firstRow int64, b *batch.Batch) error {
			if err := ctx.Err(); err != nil || firstRow < yieldedRowCount {
				return err
			}
			yieldedRowCount += int64(b.Len)
			return yield(b)
		})
		if !errors.Is(err, errBatchTooLarge) {
			return err
		}
		if batchRowCount == 1 {
			return filefield.ErrRowTooLarge
		}
		batchRowCount = max(batchRowCount/8, 1)
	}
}

var errBatchTooLarge = errors.New("the batch exceeds its memory limit")

func (r *Reader) decodeStripe(
	info stripeInfo, fields []filefield.Field, batchRowCount int64, yield func(firstRow int64, b *batch.Batch) error,
) (err error) {
	var current *filefield.Field // the column that is being decoded
	defer func() {
		if err != nil && current != nil {
			err = fmt.Errorf("column %q: %w", current.Name, err)
		}
	}()
	defer recoverAbort(&err)
	chunks := acquireChunkReader()
	defer chunkReaders.Put(chunks)
	s := r.openStripe(info, chunks)
	root := &columnReader{stripe: s, present: s.newPresentDecoder(0)}
	out, columns := &batch.Batch{}, make([]*columnReader, len(fields))
	for i := range fields {
		current = &fields[i]
		columns[i] = s.newColumnReader(fields[i])
		out.Columns = append(out.Columns, columns[i].vector)
	}
	for firstRow := int64(0); firstRow < info.rowCount; firstRow += batchRowCount {
		out.Len, s.freeBytes = int(min(batchRowCount, info.rowCount-firstRow)), maxBatchBytes
		if batchRowCount == 1 {
			s.freeBytes = filefield.MaxRowBytes
		}
		current = nil
		nullRows, _ := root.readNulls(out.Len, nil)
		for i, column := range columns {
			current = &fields[i]
			column.read(out.Len, nullRows)
		}
		current = nil
		if err := yield(firstRow, out); err != nil {
			return err
		}
	}
	return nil
}

func (r *Reader) openStripe(info stripeInfo, chunks *chunkReader) *stripeReader {
	const streams, columns, writerTimezone = 1, 2, 3
	const kind, column, length = 1, 2, 3
	offset, end := info.offset, info.offset+info.streamBytes
	footer := r.readMessage(end, info.footerBytes)
	s := &stripeReader{
		reader: r, streams: map[streamKey]*stream{}, encodings: footer.byteFields[columns], zoneName: footer.getString(writerTimezone),
	}
	if len(s.encodings) < len(r.kinds) {
		abortAsDamaged("a stripe has %d columns, and the schema has %d", len(s.encodings), len(r.kinds))
	}
	for _, message := range footer.byteFields[streams] {
		m := parseMessage(message).varints
		if m[length] > uint64(end-offset) {
			abortAsDamaged("a stream of column %d extends past the end of its stripe", m[column])
		}
		s.streams[streamKey{m[column], m[kind]}] = &stream{reader: r, chunks: chunks, offset: offset, end: offset + int64(m[length])}
		offset += int64(m[length])
	}
	return s
}

// getStream returns an empty stream for one that the writer omitted.
func (s *stripeReader) getStream(column int, kind uint64) *stream {
	if found := s.streams[streamKey{uint64(column), kind}]; found != nil {
		return found
	}
	return &stream{}
}

// newPresentDecoder returns nil for a column without nulls.
func (s *stripeReader) newPresentDecoder(column int) *bitDecoder {
	if present := s.getStream(column, streamPresent); present.offset < present.end {
		return &bitDecoder{bytes: byteDecoder{stream: present}}
	}
	return nil
}

// reserve accounts for memory of the current batch, before it is allocated.
func (s *stripeReader) reserve(size int) {
	if s.freeBytes -= size; s.freeBytes < 0 {
		abort(errBatchTooLarge)
	}
}

// readIntegers returns the next n values of d, which are valid until the next call.
func (s *stripeReader) readIntegers(d *intDecoder, n int) []int64 {
	s.integers = resize(s.integers, n)
	d.read(s.integers)
	return s.integers
}

// readSecondaries is readIntegers with a second buffer.
func (s *stripeReader) readSecondaries(d *intDecoder, n int) []int64 {
	s.secondaries = resize(s.secondaries, n)
	d.read(s.secondaries)
	return s.secondaries
}
