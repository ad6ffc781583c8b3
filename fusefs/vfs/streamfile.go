package vfs

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"icefs/fusefs/ingest"
	"icefs/fusefs/mountpath"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/format/text"
	"icefs/tableformat/partition"
	"icefs/tableformat/scan"
)

// streamFile encodes a directory's rows while they are read, for tables too large to cache as text.
type streamFile struct {
	readOnlyNode
	target   ingest.Target
	name     string
	encoding text.Encoding
}

func (f streamFile) Path() string { return mountpath.Join(f.target.Path(), f.name) }
func (f streamFile) Attr() Attr   { return Attr{Mode: fileMode, ModTime: time.Now()} }

func (f streamFile) Open(ctx context.Context, flags OpenFlags) (Handle, error) {
	if flags.Write {
		return nil, errImmutable
	}
	resolved, err := f.target.ResolveForRead(ctx)
	if err != nil || resolved.Table == nil {
		return nil, cmp.Or(err, errNoSuchName)
	}
	ctx, cancel := context.WithCancel(context.Background())
	reader, writer := io.Pipe()
	writeRows := func(query []byte) {
		var err error
		defer func() { _ = writer.CloseWithError(err) }()
		defer errkind.Recover(&err)
		options, err := bindQuery(query, f.encoding, resolved)
		if err != nil {
			return
		}
		var pruningFilter partition.Filter
		if filters := options.Where.ListPartitionFilters(); len(filters) == 1 { // Several passes would change the order of the rows.
			pruningFilter = filters[0]
		}
		err = resolved.State.Scanner.WriteText(ctx, writer, options, func(ctx context.Context, yield func(scan.Selection) error) error {
			return resolved.Dir.ForEachCandidateSelection(ctx, pruningFilter, yield)
		})
		if errors.Is(err, io.EOF) { // The reader would take io.EOF for the end of the rows.
			err = errors.New("unexpected EOF in a data file of the table")
		}
	}
	return &streamReader{pipe: reader, cancel: cancel, writeRows: writeRows}, nil
}

type streamReader struct {
	mu         sync.Mutex
	pipe       *io.PipeReader
	cancel     context.CancelFunc
	nextOffset int64
	query      []byte
	// writeRows fills the pipe. The first read starts it, and sets it to nil.
	writeRows func(query []byte)
}

func (r *streamReader) AppendQuery(part []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.writeRows == nil:
		return errkind.Invalid.Errorf("a query must precede the first read")
	case len(r.query)+len(part) > maxQueryBytes:
		return errkind.TooLarge.Errorf("the query exceeds the limit of %d MiB", maxQueryBytes>>20)
	}
	r.query = append(r.query, part...)
	return nil
}

func (r *streamReader) ReadAt(ctx context.Context, p []byte, offset int64) (n int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if offset != r.nextOffset {
		return 0, errkind.Invalid.Errorf("cannot read at offset %d: streamed rows are read in order, and the next offset is %d; "+
			".rows.csv allows seeking", offset, r.nextOffset)
	}
	if r.writeRows != nil {
		go r.writeRows(r.query)
		r.writeRows, r.query = nil, nil
	}
	defer context.AfterFunc(ctx, func() { _ = r.Close() })()
	for n < len(p) && err == nil {
		var count int
		count, err = r.pipe.Read(p[n:])
		n += count
	}
	r.nextOffset += int64(n)
	if ctx.Err() != nil {
		return 0, ctx.Err()
	}
	return n, err
}

func (r *streamReader) Close() error {
	r.cancel()
	return r.pipe.Close()
}
