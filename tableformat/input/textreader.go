package input

import (
	"bufio"
	"io"
	"slices"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"icefs/tableformat/format/text"
)

// textReader yields a file's text as UTF-8, without a byte-order mark.
type textReader struct {
	io.Reader
	isTranscoded bool   // U+FFFD replaces bytes that are invalid in the source encoding
	bomEncoding  string // a key of bomEncodings, or empty without a byte-order mark
	close        func()
}

// bomEncodings are the encodings that a byte-order mark selects.
var bomEncodings = map[string]struct {
	mark    string
	charset encoding.Encoding
}{
	"utf-8":    {text.ByteOrderMark, nil},
	"utf-16le": {"\xff\xfe", unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)},
	"utf-16be": {"\xfe\xff", unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)},
}

// openText decompresses r if needed and decodes it. The encoding comes from its byte-order mark, else from the text
// that it is appended to, else from charset. It reads as few bytes as possible, because r may still be being written.
func openText(r io.Reader, charset encoding.Encoding, previous PreviousLoad) (*textReader, error) {
	s := &textReader{close: func() {}}
	in := bufio.NewReaderSize(r, 32<<10)
	for _, c := range detectedCodecs {
		if slices.ContainsFunc(c.magics, func(magic string) bool { return startsWith(in, magic) }) {
			decoder := &decompressor{codec: c, in: in}
			in, s.close = bufio.NewReader(decoder), decoder.close
			break
		}
	}
	if err := checkSignature(in); err != nil {
		s.close()
		return nil, err
	}
	if previous.IsAppend && previous.Layout != nil {
		s.bomEncoding = previous.Layout.Encoding
	}
	for name, bom := range bomEncodings {
		if startsWith(in, bom.mark) {
			_, _ = in.Discard(len(bom.mark))
			s.bomEncoding = name
			break
		}
	}
	if s.bomEncoding != "" {
		charset = bomEncodings[s.bomEncoding].charset
	}
	if s.Reader, s.isTranscoded = in, charset != nil; s.isTranscoded {
		s.Reader = charset.NewDecoder().Reader(in)
	}
	return s, nil
}

// startsWith waits for another byte only while the previous ones match. The next read returns any error again.
// In magic, ? matches any byte.
func startsWith(in *bufio.Reader, magic string) bool {
	for i := range len(magic) {
		if head, _ := in.Peek(i + 1); len(head) <= i || head[i] != magic[i] && magic[i] != '?' {
			return false
		}
	}
	return true
}
