package scan

import (
	"context"
	"io"
	"os"
	"sort"

	"icefs/cache"
	"icefs/tableformat/storage"
)

// Content is an open file's bytes. Local is not nil only if that file is the
// whole content.
type Content interface {
	storage.File
	// GetLocalRange returns the local file and offset that hold the n bytes at off, if one does.
	// It fails for a range past the end of the content, unless the local file ends there too.
	GetLocalRange(off int64, n int) (f *os.File, at int64, ok bool)
}

// storedContent is a data file as it is.
type storedContent struct{ storage.File }

func (c storedContent) GetLocalRange(off int64, _ int) (*os.File, int64, bool) {
	local := c.LocalFile()
	return local, off, local != nil
}

// cachedContent is a file in the cache, which stays there until it is closed.
type cachedContent struct{ *cache.File }

func (c cachedContent) LocalFile() *os.File { return c.File.File }

func (c cachedContent) ReadAt(_ context.Context, p []byte, off int64) (int, error) {
	return c.File.ReadAt(p, off)
}

func (c cachedContent) GetLocalRange(off int64, _ int) (*os.File, int64, bool) {
	return c.LocalFile(), off, true
}

// segment is a byte range of a spliced file.
type segment struct {
	start, length int64
	// The bytes are inline or, if that is nil, at this offset of the data file.
	offset int64
	inline []byte
}

func (s segment) end() int64 { return s.start + s.length }

// splicedContent is byte ranges of a data file, with new bytes between them.
type splicedContent struct {
	source   storage.File
	segments []segment
}

func (c splicedContent) Size() int64         { return c.segments[len(c.segments)-1].end() }
func (c splicedContent) LocalFile() *os.File { return nil }
func (c splicedContent) Close() error        { return c.source.Close() }

// getSegmentsFrom returns the segments that end after off.
func (c splicedContent) getSegmentsFrom(off int64) []segment {
	return c.segments[sort.Search(len(c.segments), func(i int) bool { return c.segments[i].end() > off }):]
}

func (c splicedContent) ReadAt(ctx context.Context, p []byte, off int64) (int, error) {
	done := 0
	for _, s := range c.getSegmentsFrom(off) {
		if done == len(p) {
			break
		}
		skip := off + int64(done) - s.start
		part := p[done:][:min(int64(len(p)-done), s.length-skip)]
		if s.inline != nil {
			copy(part, s.inline[skip:])
		} else if n, err := c.source.ReadAt(ctx, part, s.offset+skip); n < len(part) {
			if err == nil || err == io.EOF {
				err = io.ErrUnexpectedEOF
			}
			return done + n, err
		}
		done += len(part)
	}
	if done < len(p) {
		return done, io.EOF
	}
	return done, nil
}

func (c splicedContent) GetLocalRange(off int64, n int) (*os.File, int64, bool) {
	rest, local := c.getSegmentsFrom(off), c.source.LocalFile()
	if local == nil || len(rest) == 0 || rest[0].inline != nil || off+int64(n) > rest[0].end() {
		return nil, 0, false
	}
	return local, rest[0].offset + off - rest[0].start, true
}
