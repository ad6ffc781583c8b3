package input

import (
	"bufio"
	"bytes"
	"regexp"
)

const codeFence = "```"

var openingFencePattern = regexp.MustCompile(`^` + codeFence + `\w*\s*$`)

// removeCodeFence drops a Markdown code fence around the text of src. The opening line becomes empty, which keeps the line numbers.
func removeCodeFence(src *textReader) {
	hasFence := peekText(src, func(in *bufio.Reader) bool {
		if !startsWith(in, codeFence) {
			return false
		}
		line, err := in.ReadSlice('\n')
		return err == nil && openingFencePattern.Match(line)
	})
	if hasFence {
		in := bufio.NewReader(src.Reader)
		_, _ = in.ReadSlice('\n')
		src.Reader = &fencedReader{in: in, unread: []byte{'\n'}}
	}
}

// fencedReader omits the last non-blank line of in if it is a closing fence.
type fencedReader struct {
	in           *bufio.Reader
	isInsideLine bool
	held         []byte // a fence and the blank lines after it
	unread       []byte
	err          error // returned after unread
}

func (r *fencedReader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		r.readLine()
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *fencedReader) readLine() {
	line, err := r.in.ReadSlice('\n')
	isWholeLine := !r.isInsideLine && err != bufio.ErrBufferFull
	if r.isInsideLine = err == bufio.ErrBufferFull; !r.isInsideLine {
		r.err = err
	}
	switch content := bytes.TrimRight(line, " \r\n"); {
	case isWholeLine && string(content) == codeFence:
		r.unread, r.held = r.held, bytes.Clone(line)
	case r.held != nil && len(content) == 0 && len(r.held) < r.in.Size():
		r.held = append(r.held, line...)
	default:
		r.unread, r.held = append(r.held, line...), nil
	}
}
