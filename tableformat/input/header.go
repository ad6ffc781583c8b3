package input

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
)

const (
	// Limits on the title lines, and on all lines, before a header.
	maxTitles            = 32
	maxLinesBeforeHeader = 1000
	// maxSampleBytes is the prefix of a field that is examined to distinguish a name from a value.
	maxSampleBytes = 64 << 10
)

// headRecord is one of a file's first records, as parsed with one dialect.
type headRecord struct {
	dialect
	start, end                      int
	fields                          []string // trimmed, unless quoted
	nonEmpty                        []string
	matchCount                      int  // number of fields that name a table column
	endsWithCR                      bool // CR or CRLF
	hasQuotedField, startsWithQuote bool
}

var errIncomplete = errors.New("the record is incomplete")

// readRecord parses the record at head[offset:]. A space after every delimiter sets isPadded in its dialect.
func readRecord(d dialect, head []byte, offset int) (headRecord, error) {
	t := tokenizer{dialect: d}
	next, err := t.scan(head, offset, offset+1, len(head))
	if err != nil {
		return headRecord{}, err
	}
	r := headRecord{dialect: d, start: offset, end: next, endsWithCR: bytes.IndexByte(head[max(offset, next-2):next], '\r') >= 0}
	hasSpace, lacksSpace := false, false
	for i, cell := range t.cells {
		field := string(t.data[cell.Start:min(cell.End, cell.Start+maxSampleBytes)])
		r.hasQuotedField, r.startsWithQuote = r.hasQuotedField || cell.Quoted, t.cells[0].Quoted
		if !cell.Quoted {
			if i > 0 && field != "" {
				hasSpace, lacksSpace = hasSpace || field[0] == ' ', lacksSpace || field[0] != ' '
			}
			field = strings.TrimSpace(field)
		}
		if r.fields = append(r.fields, field); field != "" {
			r.nonEmpty = append(r.nonEmpty, field)
		}
	}
	if hasSpace && !lacksSpace && !d.isPadded {
		d.isPadded = true
		return readRecord(d, head, offset)
	}
	return r, nil
}

// readCandidates parses the record at head[offset:] with delimiters[0], and with each other delimiter that it may contain.
func (d delimitedFormat) readCandidates(delimiters, head []byte, offset int, atEnd bool) ([]headRecord, error) {
	lineEnd := bytes.IndexAny(head[offset:], "\r\n")
	if lineEnd < 0 {
		return nil, errIncomplete
	}
	line := head[offset : offset+lineEnd]
	var candidates []headRecord
	var firstErr error
	for i, delimiter := range delimiters {
		isPresent := bytes.IndexByte(line, delimiter) >= 0
		switch hasQuote := bytes.IndexByte(line, '"') >= 0; {
		case i == 0:
		case delimiter == delimiters[0], !isPresent && !hasQuote:
			continue
		case delimiter == ' ' && !quotedWordsPattern.Match(line):
			continue
		}
		r, err := readRecord(d.getDialect(delimiter), head, offset)
		mayBeUnquoted := d.detectsQuoting(delimiter) && (i == 0 || isPresent) && (err != nil || r.hasQuotedField)
		mayPrecedeLF := r.end == len(head) && head[r.end-1] == '\r' || err != nil && offset+lineEnd == len(head)-1 && head[len(head)-1] == '\r'
		if !atEnd && (mayPrecedeLF || errors.Is(err, errUnclosedQuote) && (!mayBeUnquoted || len(head) < sampleBytes)) {
			return nil, errIncomplete
		}
		if firstErr = cmp.Or(firstErr, err); err == nil {
			candidates = append(candidates, r)
		}
		if mayBeUnquoted {
			if r, err := readRecord(dialect{delimiter: delimiter}, head, offset); err == nil {
				candidates = append(candidates, r)
			}
		}
	}
	if len(candidates) == 0 || errors.Is(firstErr, text.ErrTooManyColumns) {
		return nil, addLineNumberAt(head, offset, firstErr)
	}
	return candidates, nil
}

// quotedWordsPattern matches a header that R's write.table writes by default.
var quotedWordsPattern = regexp.MustCompile(`^"[^"]*"( "[^"]*")+$`)

var separatorLinePattern = regexp.MustCompile(`^sep=([^"\r\n[:^ascii:]])(\r\n|\n|\r)`)

// listDelimiters returns a file's possible delimiters, most likely first, and the offset of its first record.
func (d delimitedFormat) listDelimiters(head []byte) ([]byte, int) {
	if found := separatorLinePattern.FindSubmatch(head[:min(len(head), 8)]); found != nil {
		return found[1], len(found[0])
	}
	if d.delimiter != 0 {
		return slices.Compact([]byte{d.delimiter, ',', d.defaultDelimiter}), 0 // a header can still select those of icefs cat
	}
	return append([]byte{d.defaultDelimiter}, text.Delimiters+" "...), 0
}

// readHeader skips titles and finds the header, or determines that there is none. It decides as early
// as possible, and independently of write boundaries.
func (f *delimitedFile) readHeader(head []byte, atEnd bool) (int, bool, error) {
	if previous := f.target.Previous; previous.IsAppend && previous.Layout != nil && len(previous.Layout.Columns) > 0 {
		return f.readAppendedHeader(previous.Layout, head, atEnd)
	}
	delimiters, begin := f.format.listDelimiters(head)
	if header, found := f.findQuotedHeader(delimiters, head, begin); found {
		return header.end, true, f.bindHeader(head, header, nil)
	}
	var preceding []headRecord
	var blank headRecord // the first record that may be a row of nulls
	for offset, lines := begin, 0; len(preceding) <= maxTitles && lines <= maxLinesBeforeHeader; lines++ {
		candidates, err := f.format.readCandidates(delimiters, head, offset, atEnd)
		if errors.Is(err, errIncomplete) {
			if atEnd && len(preceding) > 0 {
				break
			}
			if atEnd && blank.fields != nil {
				return begin, true, f.bindColumns(blank, f.getPositionalNames(blank))
			}
			return 0, false, nil
		}
		if err != nil {
			return 0, false, cmp.Or(checkLineEncoding(head, offset), addBackslashHint(err, head[offset:]))
		}
		r := f.pickBestCandidate(candidates)
		if offset = r.end; len(r.nonEmpty) == 0 {
			if blank.fields == nil && f.mayBeNullRow(r) {
				blank = r
			}
			continue
		}
		if f.isHeader(r, len(preceding) == 0) {
			return r.end, true, f.bindHeader(head, r, preceding)
		}
		mayBeTitle := f.mayBeTitle(r, preceding)
		if preceding = append(preceding, r); !mayBeTitle {
			break
		}
	}
	if len(preceding) == 0 {
		return 0, false, errkind.TooLarge.Errorf("the start of the file exceeds the limit of %d blank lines", maxLinesBeforeHeader)
	}
	return begin, true, addBackslashHint(f.bindWithoutHeader(head, preceding), head[preceding[0].start:])
}

// findQuotedHeader finds a first line that names the table's columns only if its quotes are removed. It
// overrides text.QuotingNone, so that the text that icefs writes can be inserted under any properties.
func (f *delimitedFile) findQuotedHeader(delimiters, head []byte, offset int) (headRecord, bool) {
	format := f.format
	if format.quoting != text.QuotingNone || !bytes.HasPrefix(head[offset:], []byte{'"'}) {
		return headRecord{}, false
	}
	format.quoting = text.QuotingDouble
	candidates, err := format.readCandidates(delimiters, head, offset, head[len(head)-1] == '\n')
	if err != nil {
		return headRecord{}, false
	}
	header := f.pickBestCandidate(candidates)
	return header, header.matchCount == len(header.fields)
}

// mayBeNullRow reports whether r, which has no values, is a row if no header follows.
func (f *delimitedFile) mayBeNullRow(r headRecord) bool {
	return f.getPositionalNames(r) != nil && (len(r.fields) > 1 || f.format.expectsNoHeader() || f.format.isSpark || r.end-r.start > len("\r\n"))
}

// checkLineEncoding rejects a line that is not UTF-8, which explains why no header was found in it.
func checkLineEncoding(head []byte, offset int) error {
	line, _, _ := bytes.Cut(head[offset:], []byte{'\n'})
	err := checkEncoding(line, false)
	if err == nil && bytes.Count(line, []byte{0}) > len(line)/3 {
		err = fmt.Errorf("the text is not UTF-8: it appears to be UTF-16 without a byte-order mark; set %s to utf-16le or utf-16be",
			text.PropertyEncoding)
	}
	return addLineNumberAt(head, offset, err)
}

// pickBestCandidate returns the candidate that names the most columns, or else the one that best fits the table as a row.
func (f *delimitedFile) pickBestCandidate(candidates []headRecord) headRecord {
	for i := range candidates {
		for _, field := range candidates[i].nonEmpty {
			if f.target.names.Find(field) >= 0 {
				candidates[i].matchCount++
			}
		}
	}
	configured := f.target.settings.Delimiter
	getRank := func(r headRecord) []int {
		fitsByPosition := f.getPositionalNames(r) != nil
		return []int{
			boolToInt(r.matchCount == len(r.nonEmpty)) * r.matchCount, boolToInt(r.delimiter == configured), r.matchCount,
			boolToInt(len(r.nonEmpty) == 0), boolToInt(len(r.fields) > 1 && r.delimiter == hiveDelimiter),
			boolToInt(fitsByPosition), boolToInt(!fitsByPosition) * len(r.fields),
		}
	}
	return slices.MaxFunc(candidates, func(a, b headRecord) int { return slices.Compare(getRank(a), getRank(b)) })
}

func boolToInt(b bool) int {
	if b {
		return 1
	}
	return 0
}

func (f *delimitedFile) isHeader(r headRecord, isFirst bool) bool {
	if f.format.expectsNoHeader() {
		return isFirst && r.matchCount == len(r.fields) && f.getPositionalNames(r) != nil
	}
	return r.matchCount > 0 && 2*r.matchCount >= len(r.nonEmpty)
}

// mayBeTitle reports whether a header may still follow r.
func (f *delimitedFile) mayBeTitle(r headRecord, preceding []headRecord) bool {
	names, hasManyFields := f.getPositionalNames(r), len(r.nonEmpty) > 2
	switch {
	case f.format.expectsNoHeader():
		return false
	case text.LooksLikeValue(r.nonEmpty[0]):
		return names == nil && len(r.nonEmpty) == 1 // such as the date of an export
	case names != nil && (hasManyFields || len(r.nonEmpty) == len(names) && len(names) > 1):
		return false
	case names != nil && len(r.nonEmpty) == 2:
		return f.sample.columnNotations != nil || !f.isParsableRow(r, names) // inference has no types yet
	}
	return !hasManyFields || len(preceding) == 0 || len(preceding[len(preceding)-1].nonEmpty) <= 2
}

// isParsableRow reports whether r's fields are valid values of the named columns.
func (f *delimitedFile) isParsableRow(r headRecord, names []string) bool {
	for column, name := range names {
		if i := f.target.names.Find(name); i >= 0 && r.fields[column] != "" {
			field := f.target.fields[i]
			if f.target.newParser(field).Append(batch.NewVector(field.Type), []byte(r.fields[column])) != nil {
				return false
			}
		}
	}
	return true
}

// getPositionalNames returns column names for r's fields if their count equals that of the table's columns,
// or of the columns that are not in the path. One additional empty field is accepted as a trailing delimiter.
func (f *delimitedFile) getPositionalNames(r headRecord) []string {
	var all, notInPath []string
	for _, field := range f.target.fields {
		all = append(all, field.Name)
		if _, inPath := f.target.getPathValue(field); !inPath {
			notInPath = append(notInPath, field.Name)
		}
	}
	choices := [][]string{all, notInPath}
	if r.fields[len(r.fields)-1] == "" {
		choices = append(choices, append(all, ""), append(notInPath, ""))
	}
	for _, names := range choices {
		if len(names) == len(r.fields) {
			return names
		}
	}
	return nil
}

func (f *delimitedFile) bindHeader(head []byte, header headRecord, titles []headRecord) error {
	for _, title := range titles {
		fitsAsRow := title.delimiter == header.delimiter && len(title.fields) == len(header.fields) || len(header.fields) == 1
		if fitsAsRow && (len(title.nonEmpty) > 2 || len(title.nonEmpty) >= len(header.fields)) {
			return addLineNumberAt(head, title.start, fmt.Errorf(
				"this line may be a row or a title, above the header on line %d; remove it, or set %s to false if the file has no header",
				1+countLines(head[:header.start]), text.PropertyHeader))
		}
	}
	if len(header.fields) > 1 {
		f.header = bytes.Clone(bytes.TrimRight(head[header.start:header.end], "\r\n"))
	}
	f.headerRecord = header
	err := f.bindColumns(header, header.fields)
	if err == nil {
		return nil
	}
	if header.matchCount < len(header.nonEmpty) && f.getPositionalNames(header) != nil && f.target.settings.Header == text.HeaderUnknown {
		err = fmt.Errorf("%w (if this row is not a header, set %s to false)", err, text.PropertyHeader)
	}
	return cmp.Or(checkLineEncoding(head, header.start), addLineNumberAt(head, header.start, err))
}

// bindWithoutHeader maps columns by position, if the first record cannot be a header.
func (f *delimitedFile) bindWithoutHeader(head []byte, records []headRecord) error {
	first := records[0]
	isRow := f.target.settings.Header == text.HeaderUnknown && first.matchCount == 0 &&
		slices.ContainsFunc(first.nonEmpty, text.LooksLikeValue)
	if !isRow && !f.format.expectsNoHeader() {
		bestMatch := slices.MaxFunc(records, func(a, b headRecord) int { return cmp.Compare(a.matchCount, b.matchCount) })
		return f.bindHeader(head, bestMatch, nil)
	}
	if previous := f.target.Previous; previous.IsAppend && !f.format.expectsNoHeader() && len(first.fields) > 1 {
		return errUnknownLayout
	}
	err := fmt.Errorf("there is no header, so with the delimiter %q the row should have %d fields but has %d; the table's columns are %s",
		first.delimiter, len(f.target.fields), len(first.fields), f.target.names)
	if names := f.getPositionalNames(first); names != nil {
		first.isPadded = false // spaces in a row may be data
		if isRow && len(names) > 1 {
			f.header = []byte(strings.Join(names, string(first.delimiter)))
		}
		err = f.bindColumns(first, names)
	}
	if err != nil {
		return cmp.Or(checkLineEncoding(head, first.start), addLineNumberAt(head, first.start, err))
	}
	return nil
}

// readAppendedHeader binds appended text to the columns in layout, unless it starts with a header.
func (f *delimitedFile) readAppendedHeader(layout *TextLayout, head []byte, atEnd bool) (int, bool, error) {
	format := f.format
	if layout.Quoting == unquoted {
		format.quoting = cmp.Or(format.quoting, text.QuotingNone)
	}
	candidates, err := format.readCandidates([]byte{layout.Delimiter}, head, 0, atEnd)
	if errors.Is(err, errIncomplete) {
		return 0, false, nil
	} else if err != nil {
		return 0, false, err
	}
	// pandas repeats the header unless header=False.
	first := f.pickBestCandidate(candidates)
	if slices.Equal(first.fields, layout.Columns) || f.isHeader(first, true) && !slices.ContainsFunc(first.nonEmpty, text.LooksLikeValue) {
		return first.end, true, f.bindHeader(head, first, nil)
	}
	first = headRecord{dialect: f.format.getDialect(layout.Delimiter), endsWithCR: layout.HasCarriageReturn}
	if first.isPadded = layout.IsPadded; len(layout.Columns) > 1 {
		f.header = []byte(strings.Join(layout.Columns, string(layout.Delimiter)))
	}
	return 0, true, f.bindColumns(first, layout.Columns)
}
