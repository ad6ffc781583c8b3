package parquet

import (
	"io"

	"icefs/tableformat/datafile"
)

// writeBufferBytes is large enough that a small file takes one write.
const writeBufferBytes = 32 << 10

// Writer writes one file. After an error the file is unusable.
type Writer struct {
	encoder *Encoder
	out     io.Writer
	buffer  []byte // written, and not yet passed to out
	size    int64

	rowCount     int64
	splitOffsets []int64
	// encodedRowGroups has the footer entries in Thrift, which takes a sixth of the memory of the structs.
	encodedRowGroups thriftWriter
	stats            []leafStats
}

// FileSummary describes a finished file.
type FileSummary struct {
	RowCount, Size int64
	Stats          datafile.Stats
	SplitOffsets   []int64
}

// NewWriter starts a file.
func (e *Encoder) NewWriter(out io.Writer) *Writer {
	return &Writer{encoder: e, out: out, buffer: []byte(magic), size: int64(len(magic)), stats: make([]leafStats, e.ColumnCount())}
}

// Append adds a row group that the Writer's Encoder made.
func (w *Writer) Append(g *RowGroup) error {
	entry := g.BuildMetadata(w.size)
	w.encodedRowGroups.writeRowGroup(&entry)
	w.rowCount, w.splitOffsets = w.rowCount+entry.NumRows, append(w.splitOffsets, w.size)
	for i, stats := range g.stats {
		stats.size = g.chunks[i].MetaData.TotalCompressedSize
		w.stats[i].merge(stats)
	}
	if g.source != nil {
		return g.copyChunks(w.write)
	}
	return w.write(g.Data)
}

// Size is the size of the file so far.
func (w *Writer) Size() int64 { return w.size }

func (w *Writer) write(data []byte) error {
	w.size += int64(len(data))
	if len(w.buffer)+len(data) <= writeBufferBytes {
		w.buffer = append(w.buffer, data...)
		return nil
	}
	if err := w.flushBuffer(); err != nil {
		return err
	}
	_, err := w.out.Write(data)
	return err
}

func (w *Writer) flushBuffer() (err error) {
	if len(w.buffer) > 0 {
		_, err = w.out.Write(w.buffer)
		w.buffer = nil
	}
	return err
}

// Close writes the footer. It does not close the destination.
func (w *Writer) Close() (FileSummary, error) {
	before, footer := len(w.buffer), w.encoder.footer
	footer.NumRows = w.rowCount
	var err error
	if w.buffer, err = appendFooter(w.buffer, &footer, w.encoder.encodedSchema, w.encodedRowGroups.data, len(w.splitOffsets)); err != nil {
		return FileSummary{}, err
	}
	result := FileSummary{RowCount: w.rowCount, Size: w.size + int64(len(w.buffer)-before), SplitOffsets: w.splitOffsets}
	for i, l := range w.encoder.schema.leaves {
		if l.metrics.hasCounts {
			column := l.buildManifestStats(w.stats[i])
			result.Stats = result.Stats.Append(&column)
		}
	}
	return result, w.flushBuffer()
}
