package input

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

// maxZstdWindow is the default window limit of the zstd command.
const maxZstdWindow = 128 << 20

const (
	gzipMagic = "\x1f\x8b"
	zstdMagic = "\x28\xb5\x2f\xfd"
)

// codec is a compression format of text.
type codec struct {
	name string
	// magics has the possible first bytes. In them, ? is any byte.
	magics []string
	open   func(in *bufio.Reader) (io.ReadCloser, error)
}

// detectedCodecs are selected by a file's first bytes, whatever its name.
var detectedCodecs = []codec{
	{"gzip", []string{gzipMagic}, openGzip},
	{"zstd", []string{zstdMagic, "\x50\x2a\x4d\x18"}, func(in *bufio.Reader) (io.ReadCloser, error) {
		decoder, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}},
	{"bzip2", []string{"BZh?1AY&SY", "BZh?\x17rE8P\x90"}, func(in *bufio.Reader) (io.ReadCloser, error) {
		return io.NopCloser(bzip2.NewReader(in)), nil
	}},
	{"xz", []string{"\xfd7zXZ\x00"}, func(in *bufio.Reader) (io.ReadCloser, error) {
		decoder, err := xz.NewReader(bufio.NewReader(&xzFooterChecker{in: in}))
		return io.NopCloser(decoder), err
	}},
}

// zlibCodec is Hadoop's DefaultCodec. Only the name selects it, because text can start with some of its headers, such as x^.
var zlibCodec = codec{"deflate", []string{"x\x9c"}, func(in *bufio.Reader) (io.ReadCloser, error) {
	return &memberReader{in: in, open: func() (io.Reader, error) { return zlib.NewReader(in) }}, nil
}}

func openGzip(in *bufio.Reader) (io.ReadCloser, error) {
	var member gzip.Reader
	return &memberReader{in: in, open: func() (io.Reader, error) {
		err := member.Reset(in)
		member.Multistream(false)
		return &member, err
	}}, nil
}

// xzFooterChecker fails at the end of data that lacks a stream footer. The xz library accepts data that ends before a block header.
type xzFooterChecker struct {
	in   io.Reader
	tail [2]byte // the last bytes other than zero, which is padding
}

func (c *xzFooterChecker) Read(p []byte) (int, error) {
	n, err := c.in.Read(p)
	for _, b := range p[:n] {
		if b != 0 {
			c.tail = [2]byte{c.tail[1], b}
		}
	}
	if err == io.EOF && string(c.tail[:]) != "YZ" {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// isCompressed reports whether head, which has at least MagicSize bytes of a longer file, starts compressed text.
func isCompressed(head []byte) bool {
	hasMagic := func(c codec) bool {
		in := bufio.NewReaderSize(bytes.NewReader(head), MagicSize)
		return slices.ContainsFunc(c.magics, func(magic string) bool { return startsWith(in, magic[:min(len(magic), MagicSize)]) })
	}
	return hasMagic(zlibCodec) || slices.ContainsFunc(detectedCodecs, hasMagic)
}

// deflatedFormat is a textFormat in a file named *.deflate.
type deflatedFormat struct{ textFormat }

func (f deflatedFormat) read(ctx context.Context, r io.Reader, t *boundTarget, sink batch.Sink) error {
	return f.textFormat.read(ctx, &decompressor{codec: zlibCodec, in: bufio.NewReader(r)}, t, sink)
}

func (f deflatedFormat) infer(ctx context.Context, r io.Reader, in *inference) error {
	return f.textFormat.infer(ctx, &decompressor{codec: zlibCodec, in: bufio.NewReader(r)}, in)
}

// decompressor reads compressed data, and classifies and describes its errors. Every later Read repeats the first error.
type decompressor struct {
	codec
	in      *bufio.Reader
	decoder io.ReadCloser
	err     error
}

func (d *decompressor) Read(p []byte) (n int, err error) {
	if d.decoder == nil && d.err == nil {
		d.decoder, d.err = d.open(d.in)
	}
	if d.err == nil {
		n, d.err = d.decoder.Read(p)
	}
	_, isIO := errors.AsType[*fs.PathError](d.err)
	switch {
	case d.err == nil, d.err == io.EOF, isIO:
		return n, d.err
	case errors.Is(d.err, zstd.ErrWindowSizeExceeded), errors.Is(d.err, zstd.ErrDecoderSizeExceeded):
		return n, errkind.TooLarge.Errorf("the zstd data needs a window above the limit of %d MiB; compress it without --long",
			maxZstdWindow>>20)
	}
	return n, classifyAsInvalid(fmt.Errorf("the %s data is corrupt or truncated: %w", d.name, d.err))
}

func (d *decompressor) close() {
	if d.decoder != nil {
		_ = d.decoder.Close()
	}
}

// memberReader reads concatenated compressed streams in turn. gzip's multistream mode would withhold the end
// of a member until the next one starts, which is after the write that completed it.
type memberReader struct {
	in     *bufio.Reader
	open   func() (io.Reader, error)
	member io.Reader
}

func (m *memberReader) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil {
		if m.member != nil {
			if n, err = m.member.Read(p); err == io.EOF {
				m.member, err = nil, nil
			}
		} else if _, err = m.in.Peek(1); err == nil {
			m.member, err = m.open()
		}
	}
	return n, err
}

func (m *memberReader) Close() error { return nil }
