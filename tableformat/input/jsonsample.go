package input

import (
	"bytes"
	"io"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/tidwall/gjson"

	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
)

// dateSampler passes JSON text through, and lets the top-level dates in its first sampleBytes settle their order. It holds
// back a row with an ambiguous date, and all that follow, until another row settles it or the sample ends.
type dateSampler struct {
	src       io.Reader
	recordEnd byte
	fields    []iceberg.NestedField
	names     *text.NameIndex
	parsers   []*text.Parser // by table field; nil unless it has dates
	// settle is called at most once, before any row that depends on it is released.
	settle func(text.Notation)

	notation   text.Notation
	isComplete bool
	// ambiguousErr is the error of the first ambiguous date, unless another row settles it.
	ambiguousErr error
	// buf is the text so far. Its offsets are in the order released <= releasable, and examined <= searched.
	buf                                      []byte
	released, releasable, examined, searched int
	err                                      error // of src, returned after buf
}

// sampleDates returns src itself if no column of t can have an ambiguous date.
func sampleDates(src io.Reader, syntax recordSyntax, t *boundTarget, settle func(text.Notation)) io.Reader {
	s := &dateSampler{src: src, recordEnd: '\n', fields: t.fields, names: t.names, settle: settle}
	s.parsers = make([]*text.Parser, len(t.fields))
	if _, isMarked := syntax.(jsonDocumentSyntax); isMarked {
		s.recordEnd = text.JSONRowEnd
	}
	for i, field := range t.fields {
		if t.settings.DateOrder == "" && batch.GetUnitsPerDay(field.Type) > 0 {
			s.parsers[i], src = t.newParser(field), s
		}
	}
	t.checkHeldRows = s.checkHeldRows
	return src
}

func (s *dateSampler) checkHeldRows() error {
	if s.isComplete || !s.notation.IsAmbiguous() {
		return nil
	}
	return s.ambiguousErr
}

func (s *dateSampler) Read(p []byte) (int, error) {
	for s.released == s.releasable {
		switch {
		case s.err != nil:
			return 0, s.err
		case s.isComplete:
			s.buf = nil
			return s.src.Read(p)
		}
		var n int
		s.buf = slices.Grow(s.buf, 4<<10)
		n, s.err = s.src.Read(s.buf[len(s.buf):min(cap(s.buf), sampleBytes)])
		s.buf = s.buf[:len(s.buf)+n]
		s.examineRecords()
	}
	n := copy(p, s.buf[s.released:s.releasable])
	s.released += n
	return n, nil
}

// examineRecords advances s.releasable.
func (s *dateSampler) examineRecords() {
	for !s.isComplete && s.searched < len(s.buf) {
		length := bytes.IndexByte(s.buf[s.searched:], s.recordEnd) + 1
		if length == 0 {
			s.searched = len(s.buf)
			break
		}
		s.searched += length
		s.observeRecord(s.buf[s.examined:s.searched])
		if s.examined = s.searched; !s.notation.IsAmbiguous() {
			s.releasable = s.examined
		}
	}
	if s.err == io.EOF && !s.isComplete {
		s.observeRecord(s.buf[s.examined:])
	}
	if s.isComplete = s.isComplete || s.err != nil || len(s.buf) == sampleBytes; s.isComplete {
		if s.releasable = len(s.buf); s.notation != 0 {
			s.settle(s.notation.Finalize())
		}
	}
}

func (s *dateSampler) observeRecord(record []byte) {
	if !mayHaveLocalDate(record) {
		return
	}
	start := s.examined
	if s.recordEnd == text.JSONRowEnd {
		start += max(0, bytes.IndexByte(record, text.JSONRowStart))
		record = findFirstJSONValue(record)
	}
	gjson.ParseBytes(record).ForEach(func(name, value gjson.Result) bool {
		if i := s.names.Find(name.Str); i >= 0 && s.parsers[i] != nil {
			s.notation = s.notation.Add(s.parsers[i].DetectNotation([]byte(value.Str)))
			if s.ambiguousErr == nil && s.notation.IsAmbiguous() {
				s.ambiguousErr = addLineNumberAt(s.buf, start, s.parsers[i].Append(batch.NewVector(s.fields[i].Type), []byte(value.Str)))
			}
			s.isComplete = !s.parsers[i].CanChangeNotation(s.notation)
		}
		return !s.isComplete
	})
}

// mayHaveLocalDate reports whether a string in record starts with a number of one or two digits and a separator.
func mayHaveLocalDate(record []byte) bool {
	for part := range bytes.SplitSeq(record, []byte{'"'}) {
		rest := bytes.TrimLeft(part, "0123456789")
		if digitCount := len(part) - len(rest); digitCount > 0 && digitCount <= 2 && len(rest) >= len("/2/2021") {
			return true
		}
	}
	return false
}
