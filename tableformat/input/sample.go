package input

import (
	"bytes"
	"cmp"
	"errors"
	"slices"

	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
)

// sampleBytes is how much of a delimited file's rows may settle how the others are read.
const sampleBytes = 1 << 20

// SampleResult is what the first rows of delimited text have settled. Later writes of the same name keep it.
type SampleResult struct {
	Notation text.Notation `json:"notation,omitempty"`
	Quoting  quoting       `json:"quoting,omitempty"`
	// HasRowNumbers is set if the unnamed first column is not stored.
	HasRowNumbers bool `json:"row-numbers,omitempty"`
}

// sample examines the records in the first sampleBytes of rows, in order. A record whose reading depends on a later one is held
// back with all that follow, until that one arrives or the sample ends. So the result does not depend on write boundaries.
type sample struct {
	isStarted, isComplete bool
	hasFirstRow           bool
	isResumed             bool // the rows follow text that was loaded earlier
	lacksColumns          bool // neither the file nor the path has one of the table's columns
	lacksFirstColumn      bool // that column is the first, and row numbers are valid in it
	previous              SampleResult

	releasedBytes int
	// Offsets in the rows that have not been released:
	examinedOffset, validatedOffset, checkedOffset int

	quotes quoteEvidence
	labels rowLabels
	// columnNotations is set, by table field, if the types are being inferred. The whole sample is then held back.
	columnNotations []text.ColumnNotation
}

// prepareSample starts the sample after the header, and again where the text that was loaded earlier ends.
func (c *chunker) prepareSample() error {
	f, isDelimited := c.syntax.(*delimitedFile)
	isResumed := c.tracker.summary.Match == StrictPrefix
	if !isDelimited || f.sample.isStarted && f.sample.isResumed == isResumed {
		return nil
	}
	f.sample = sample{isStarted: true, isResumed: isResumed, columnNotations: f.sample.columnNotations}
	f.target.checkHeldRows = func() error {
		offset, err := f.checkHeldRows(c.buf)
		return addLineNumber(c.line+countLines(c.buf[:offset]), err)
	}
	return f.startSample()
}

// sampleRows examines the rows in c.buf[start:]. If they must be held back, it moves them to the start of c.buf.
func (c *chunker) sampleRows(start int, atEnd bool) (isHeld bool, err error) {
	f, isDelimited := c.syntax.(*delimitedFile)
	if !isDelimited || f.sample.isComplete {
		return false, nil
	}
	// The decoders read what the sample changes.
	if err := c.decoders.wait(); err != nil {
		return false, err
	}
	s := &f.sample
	isHeld, offset, err := f.examineRows(c.buf[start:], atEnd)
	switch {
	case err != nil:
		return false, addLineNumber(c.line+countLines(c.buf[start:start+offset]), err)
	case isHeld && start > 0:
		c.buf = c.buf[:copy(c.buf, c.buf[start:])]
	case !isHeld && !s.isComplete:
		released := s.examinedOffset
		if f.target.Reject != nil {
			released = c.excludeInvalidLastLine(start, start+released) - start
		}
		s.releasedBytes, s.examinedOffset = s.releasedBytes+released, s.examinedOffset-released
		s.validatedOffset, s.checkedOffset, s.quotes.offset = s.examinedOffset, s.examinedOffset, s.examinedOffset
	}
	return isHeld, nil
}

// startSample takes what the earlier writes of the name and the header have settled.
func (f *delimitedFile) startSample() error {
	s, previous := &f.sample, f.target.Previous
	if previous.Layout != nil && (previous.IsAppend || s.isResumed) {
		s.previous = previous.Layout.SampleResult
		if hasUnnamedFirstColumn(previous.Layout.Columns) && s.isResumed {
			if err := f.addLabelColumn(); err != nil {
				return err
			}
		}
	}
	f.layout.SampleResult = s.previous
	switch header := f.headerRecord; {
	case header.hasQuotedField:
		f.setQuoting(quoted)
	case header.fields != nil && !header.hasQuoting:
		f.setQuoting(unquoted)
	default:
		f.setQuoting(s.previous.Quoting)
	}
	for i, field := range f.target.fields {
		if _, inPath := f.target.getPathValue(field); !inPath && f.fileColumns[i] < 0 {
			s.lacksColumns = s.lacksColumns || field.Name != indexColumn
			s.lacksFirstColumn = s.lacksFirstColumn || i == 0 && f.isParsableRow(headRecord{fields: []string{"1"}}, []string{field.Name})
		}
	}
	f.parsers = f.newParsers(f.layout.Notation)
	return nil
}

// examineRows reports whether rows, which follow the released ones, must be held back. An error is at errorOffset.
func (f *delimitedFile) examineRows(rows []byte, atEnd bool) (isHeld bool, errorOffset int, err error) {
	s := &f.sample
	window := rows[:min(len(rows), sampleBytes-s.releasedBytes)]
	isLast := atEnd || s.releasedBytes+len(window) == sampleBytes
	atEnd = atEnd && len(window) == len(rows)
	linesEnd := len(window)
	if !atEnd {
		linesEnd = dialect{}.findLastRecordEnd(window)
	}
	if !s.hasFirstRow {
		row, err := f.readFirstRow(rows[:linesEnd])
		if errors.Is(err, errUnclosedQuote) && !isLast {
			return true, 0, nil
		}
		if s.hasFirstRow = true; lacksLabelName(f.headerRecord, row) {
			if err := f.addLabelColumn(); err != nil {
				return false, 0, err
			}
		}
	}
	f.observeQuotes(rows, linesEnd, isLast, atEnd)
	end := len(window)
	switch {
	case !isLast && f.isQuotingOpen() && s.quotes.hasMultiline:
		end = s.quotes.multilineOffset
	case !atEnd:
		end = s.examinedOffset + f.findLastRecordEnd(window[s.examinedOffset:])
	}
	notation := f.layout.Notation
	if offset, err := f.observeValues(rows, end); err != nil {
		return false, offset, err
	}
	if s.isComplete = isLast; isLast {
		f.layout.Notation = cmp.Or(text.CombineNotations(s.columnNotations, f.delimiter), f.layout.Notation.Finalize())
	}
	if f.layout.Notation != notation {
		f.parsers = f.newParsers(f.layout.Notation)
	}
	if !isLast && f.isAmbiguous() {
		offset, err := f.validateHeldRows(rows, end)
		return true, offset, err
	}
	return false, 0, nil
}

// isAmbiguous reports whether a later record could change how one of the examined records is read.
func (f *delimitedFile) isAmbiguous() bool {
	s := &f.sample
	return s.columnNotations != nil || f.layout.Notation.IsAmbiguous() ||
		f.isQuotingOpen() && (s.quotes.hasQuotedField || s.quotes.isIncomplete) ||
		f.dropsFirstColumn() && s.labels.count > 0 && !f.layout.HasRowNumbers
}

// readFirstRow returns the first record of lines, if it could have a label for which the header has no field.
func (f *delimitedFile) readFirstRow(lines []byte) (headRecord, error) {
	if header := f.headerRecord; !header.startsWithQuote && header.delimiter != '\t' {
		return headRecord{}, nil
	}
	// The tokenizer writes past the end of its input, so it gets a copy.
	buffer := append(newBuffer(len(lines)), lines...)
	defer freeBuffer(buffer)
	return readRecord(f.dialect, buffer, 0)
}

// observeValues examines the notations and labels of the new records in rows[:end]. It skips invalid records.
func (f *delimitedFile) observeValues(rows []byte, end int) (errorOffset int, err error) {
	s, t := &f.sample, f.tokenizer
	t.cells = nil
	hasLabels := hasUnnamedFirstColumn(f.layout.Columns)
	fields := f.listUnsettledFields()
	for offset := s.examinedOffset; offset < end && (len(fields) > 0 || hasLabels); {
		next, err := t.scan(rows, offset, offset+1, end)
		if next == offset {
			next += bytes.IndexAny(rows[offset:end], "\r\n") + 1
		}
		if err != nil || len(t.cells) == 0 {
			if offset = next; err != nil {
				s.labels.previous++
			}
			continue
		}
		f.normalizeCells(t.data, t.cells)
		if hasLabels {
			if err := f.observeRowLabel(t.data[t.cells[0].Start:t.cells[0].End]); err != nil {
				return offset, err
			}
		}
		notation := f.layout.Notation
		for _, i := range fields {
			cell := t.cells[f.fileColumns[i]]
			if value := t.data[cell.Start:cell.End]; s.columnNotations != nil {
				s.columnNotations[i].Observe(value)
			} else {
				f.layout.Notation = f.layout.Notation.Add(f.parsers[i].DetectNotation(value))
			}
		}
		if offset = next; f.layout.Notation != notation {
			fields = f.listUnsettledFields()
		}
	}
	s.examinedOffset = end
	return 0, nil
}

// listUnsettledFields returns the indexes of the table fields whose values can still change the notation.
func (f *delimitedFile) listUnsettledFields() (fields []int) {
	for i, parser := range f.parsers {
		if parser != nil && (f.sample.columnNotations != nil || parser.CanChangeNotation(f.layout.Notation)) {
			fields = append(fields, i)
		}
	}
	return fields
}

// newParsers returns the parsers of the file's columns for a notation.
func (f *delimitedFile) newParsers(notation text.Notation) []*text.Parser {
	parsers := slices.Clone(f.parsers)
	for i, parser := range parsers {
		if parser != nil {
			parsers[i] = parser.WithNotation(notation)
		}
	}
	return parsers
}

// validateHeldRows returns the first error in rows[:end] that no later record can remove, so
// that the write which completes an invalid record fails although the record is held back.
func (f *delimitedFile) validateHeldRows(rows []byte, end int) (errorOffset int, err error) {
	s := &f.sample
	if f.target.Reject != nil || s.validatedOffset == end {
		return 0, nil
	}
	var decoders []recordDecoder
	for _, notation := range f.layout.Notation.ListOutcomes() {
		outcome := *f
		outcome.cells, outcome.parsers, outcome.layout.HasRowNumbers = nil, f.newParsers(notation), true
		decoders = append(decoders, outcome.newDecoder())
	}
	s.validatedOffset, err = f.findInvalidRecord(decoders, rows, s.validatedOffset, end)
	return s.validatedOffset, err
}

// checkHeldRows returns the first error in the examined rows if no later record settles their reading.
func (f *delimitedFile) checkHeldRows(rows []byte) (errorOffset int, err error) {
	s := &f.sample
	if s.isComplete || f.target.Reject != nil {
		return 0, nil
	}
	if s.checkedOffset < s.examinedOffset {
		current := *f
		current.cells = nil
		s.checkedOffset, err = f.findInvalidRecord([]recordDecoder{current.newDecoder()}, rows, s.checkedOffset, s.examinedOffset)
	}
	if err == nil && f.isQuotingOpen() && s.quotes.hasMultiline && !s.quotes.suggestsNoQuoting() {
		return s.quotes.multilineOffset, errMergedRows
	}
	return s.checkedOffset, err
}

// findInvalidRecord returns the offset and error of the first record in rows[offset:end] that no decoder accepts, or else end.
func (f *delimitedFile) findInvalidRecord(decoders []recordDecoder, rows []byte, offset, end int) (_ int, err error) {
	b := batch.New(f.target.Schema)
	var selection []int32
	for offset < end {
		var next int
		var firstErr error
		for _, decode := range decoders {
			b.Reset()
			if next, err = decode(rows, offset, end, true, b); err == nil {
				if rowErr := f.target.checkPathFilter(b, &selection); rowErr != nil {
					err = rowErr.err
				}
			}
			if firstErr = cmp.Or(firstErr, err); err == nil {
				firstErr = nil
				break
			}
		}
		if err := cmp.Or(checkEncoding(rows[offset:next], false), firstErr); err != nil {
			return offset, err
		}
		offset = next
	}
	return end, nil
}
