package scan

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"icefs/tableformat/format/parquet"
	"icefs/tableformat/storage"
)

// spool holds the parts of all splits until a pass ends. Its file is unlinked, so a crash leaves nothing.
type spool struct {
	file *os.File
	size atomic.Int64
}

// spooledPart is one split's rows of one window in the spool: a small Parquet file or, if isPacked, a packed.Batch.
type spooledPart struct {
	rowGroupIndex, windowIndex int
	offset, size               int64
	rowCount                   int
	isPacked                   bool
}

func newSpool(dir string) (*spool, error) {
	file, err := storage.CreateUnlinkedTemp(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot write to the cache directory %s: %w", dir, err)
	}
	return &spool{file: file}, nil
}

func (s *spool) add(data []byte) (offset int64, err error) {
	offset = s.size.Add(int64(len(data))) - int64(len(data))
	_, err = s.file.WriteAt(data, offset)
	return offset, err
}

// assemble joins a split's parts, in the order of their rows, into one file.
func (p *rewritePass) assemble(ctx context.Context, split *fileSplit, w io.Writer) error {
	slices.SortFunc(split.parts, func(a, b spooledPart) int {
		return cmp.Or(a.rowGroupIndex-b.rowGroupIndex, a.windowIndex-b.windowIndex)
	})
	parts, err := p.encodePackedParts(ctx, split.parts)
	if err != nil {
		return err
	}
	switch len(parts) {
	case 0:
		_, err := p.encoder.NewWriter(w).Close()
		return err
	case 1:
		return p.spool.copySegments(ctx, w, []segment{{offset: parts[0].offset, length: parts[0].size}})
	}
	var a *fileAssembler
	for _, part := range parts {
		file, err := parquet.Open(ctx, io.NewSectionReader(p.spool.file, part.offset, part.size), part.size)
		if err != nil {
			return err
		}
		footer := file.Metadata()
		if a == nil {
			a = newFileAssembler(footer.Schema, footer)
		}
		for _, group := range footer.RowGroups {
			a.beginRowGroup(group.NumRows)
			for _, chunk := range group.Columns {
				a.addChunk(chunk.MetaData, part.offset, nil)
			}
		}
	}
	segments, err := a.finish()
	if err != nil {
		return err
	}
	return p.spool.copySegments(ctx, w, segments)
}

var copyBuffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

func (s *spool) copySegments(ctx context.Context, w io.Writer, segments []segment) error {
	buffer := copyBuffers.Get().(*[256 << 10]byte)
	defer copyBuffers.Put(buffer)
	for _, segment := range segments {
		err := ctx.Err()
		switch {
		case err != nil:
		case segment.inline != nil:
			_, err = w.Write(segment.inline)
		default:
			// The wrapper hides ReadFrom, which would allocate a buffer of its own.
			_, err = io.CopyBuffer(struct{ io.Writer }{w}, io.NewSectionReader(s.file, segment.offset, segment.length), buffer[:])
		}
		if err != nil {
			return err
		}
	}
	return nil
}
