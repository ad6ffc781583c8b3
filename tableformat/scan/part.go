package scan

import (
	"bytes"
	"context"
	"slices"
	"sync"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/budget"
	"icefs/tableformat/batch"
	"icefs/tableformat/batch/packed"
	"icefs/tableformat/format/parquet"
)

// A row group has a fixed cost, so one for each split in each window would cost
// splits × windows. Small parts are spooled unencoded, and merged at the end.
const (
	minEncodedPartBytes = 256 << 10
	maxMergedPartBytes  = 4 << 20
)

// partEncoder is the memory in which one goroutine makes parts.
type partEncoder struct {
	gathered  *batch.Batch
	group     parquet.RowGroup
	file      bytes.Buffer
	record    []byte
	peakBytes int
}

// appendColumn appends one column of a part's rows to dst.
type appendColumn func(column int, dst *batch.Vector)

func (p *rewritePass) newBatch() *batch.Batch {
	return batch.New(iceberg.NewSchema(0, p.scanner.schema.Fields()[:p.scanner.outputColumnCount]...))
}

// spillPart writes rows of about size bytes to the spool, and records their position in spilled.
func (p *rewritePass) spillPart(ctx context.Context, spilled *spooledPart, size int, gather appendColumn) error {
	return budget.Encode.Run(ctx, size, func() (err error) {
		e := p.encoders.Take()
		if e == nil {
			e = &partEncoder{gathered: p.newBatch()}
		}
		e.peakBytes = max(e.peakBytes, size)
		defer p.encoders.Put(e, e.peakBytes)
		var data []byte
		if spilled.isPacked {
			data = e.packRows(spilled.rowCount, gather)
		} else if data, err = e.encodeRows(p, spilled.rowCount, gather); err != nil {
			return p.scanner.source.wrapError(err)
		}
		spilled.size = int64(len(data))
		spilled.offset, err = p.spool.add(data)
		return err
	})
}

func (e *partEncoder) gatherRows(rowCount int, gather appendColumn) *batch.Batch {
	e.gathered.Reset()
	for i, column := range e.gathered.Columns {
		gather(i, column)
	}
	e.gathered.Len = rowCount
	return e.gathered
}

func (e *partEncoder) packRows(rowCount int, gather appendColumn) []byte {
	rows := e.gatherRows(rowCount, gather)
	size := packed.GetSize(rows)
	e.record = slices.Grow(e.record[:0], size)[:size]
	packed.Batch(e.record).Fill(rows)
	return e.record
}

// encodeRows returns a Parquet file of one row group.
func (e *partEncoder) encodeRows(p *rewritePass, rowCount int, gather appendColumn) (_ []byte, err error) {
	if len(p.splits) >= workerCount {
		err = p.encoder.EncodeColumns(&e.group, rowCount, func(i int) *batch.Vector {
			column := e.gathered.Columns[i]
			column.Reset()
			gather(i, column)
			return column
		})
	} else {
		// There are too few splits to keep the cores busy, as when a file only has deletes.
		err = p.encoder.EncodeInParallel(&e.group, e.gatherRows(rowCount, gather), workerCount)
	}
	if err != nil {
		return nil, err
	}
	e.file.Reset()
	writer := p.encoder.NewWriter(&e.file)
	if err := writer.Append(&e.group); err != nil {
		return nil, err
	}
	_, err = writer.Close()
	return e.file.Bytes(), err
}

// encodePackedParts replaces each sequence of packed parts with as few Parquet parts as maxMergedPartBytes allows.
func (p *rewritePass) encodePackedParts(ctx context.Context, parts []spooledPart) (encoded []spooledPart, err error) {
	for len(parts) > 0 {
		next, count := parts[0], 1
		if next.isPacked {
			size := next.size
			for ; count < len(parts) && parts[count].isPacked && size+parts[count].size <= maxMergedPartBytes; count++ {
				size += parts[count].size
			}
			if next, err = p.mergeParts(ctx, parts[:count], int(size)); err != nil {
				return nil, err
			}
		}
		encoded, parts = append(encoded, next), parts[count:]
	}
	return encoded, nil
}

var mergeBuffers = sync.Pool{New: func() any { return new([]byte) }}

// mergeParts encodes packed parts, of size bytes together, as one.
func (p *rewritePass) mergeParts(ctx context.Context, parts []spooledPart, size int) (merged spooledPart, err error) {
	buffer := mergeBuffers.Get().(*[]byte)
	defer mergeBuffers.Put(buffer)
	*buffer = slices.Grow((*buffer)[:0], size)
	memory, records := (*buffer)[:size], make([]packed.Batch, len(parts))
	for i, part := range parts {
		records[i], memory = memory[:part.size], memory[part.size:]
		if _, err := p.spool.file.ReadAt(records[i], part.offset); err != nil {
			return merged, err
		}
		merged.rowCount += part.rowCount
	}
	err = p.spillPart(ctx, &merged, size, func(column int, dst *batch.Vector) {
		view := batch.NewVector(dst.Type)
		for i, record := range records {
			record.View(column, view)
			dst.AppendRange(view, 0, parts[i].rowCount)
		}
	})
	return merged, err
}
