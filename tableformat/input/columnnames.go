package input

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"

	"icefs/tableformat/format/text"
)

// readColumnNames finds the header without a table schema. Text without one gets Hive's default column names.
// If it is unclear whether the first row is a header, its fields are returned with the error.
func (d delimitedFormat) readColumnNames(r io.Reader, settings text.Settings) ([]string, error) {
	src, err := d.open(r, settings, PreviousLoad{})
	if err != nil {
		return nil, err
	}
	defer src.close()
	received, lines := newBuffer(chunkSize), newBuffer(chunkSize)
	defer freeBuffer(received)
	defer freeBuffer(lines)
	for {
		before := len(received)
		n, err := src.Read(received[before:chunkSize])
		received = received[:before+n]
		switch end := findLastLineEnd(received[before:]); {
		case err != nil && err != io.EOF:
			return nil, err
		case err == io.EOF || len(received) == chunkSize:
			return d.parseColumnNames(append(received, '\n'), true)
		case end > 0:
			// The tokenizer writes past the end of its input, so it gets a copy.
			names, err := d.parseColumnNames(append(lines[:0], received[:before+end]...), false)
			if !errors.Is(err, errIncomplete) {
				return names, err
			}
		}
	}
}

// parseColumnNames returns errIncomplete, unless atEnd, if more text could change the result.
func (d delimitedFormat) parseColumnNames(head []byte, atEnd bool) ([]string, error) {
	delimiters, offset := d.listDelimiters(head)
	header, err := d.findFirstRow(delimiters, head, offset, 0, atEnd)
	if err != nil || header.fields == nil {
		return nil, err
	}
	if err := checkLineEncoding(head, header.start); err != nil {
		return nil, err
	}
	names := slices.Clone(header.fields)
	if d.expectsNoHeader() {
		for i := range names {
			names[i] = fmt.Sprintf("_col%d", i)
		}
		return names, nil
	}
	if err = d.checkIsHeader(header, head, atEnd); errors.Is(err, errIncomplete) {
		return nil, err
	}
	if next, _ := readNextRecord(header, head); lacksLabelName(header, next) {
		names = slices.Insert(names, 0, "")
	}
	for len(names) > 1 && names[len(names)-1] == "" {
		names = names[:len(names)-1]
	}
	return names, addLineNumberAt(head, header.start, err)
}

var (
	errSparkHeader = fmt.Errorf("the first row may be column names or data, because Spark writes no header by default; set %s to true or false",
		text.PropertyHeader)
	// errOnlyRow is for a file with one row. Spark writes a header alone for an empty partition, so another file may decide.
	errOnlyRow = fmt.Errorf("%w", errSparkHeader)
)

// checkIsHeader rejects a first row that may be data.
func (d delimitedFormat) checkIsHeader(r headRecord, head []byte, atEnd bool) error {
	value := slices.IndexFunc(r.fields, text.LooksLikeValue)
	if d.header == text.HeaderPresent || value < 0 && !d.isSpark {
		return nil
	}
	isDistinct, err := differsFromRows(r, head, atEnd)
	switch next, _ := readNextRecord(r, head); {
	case isDistinct || err != nil:
		return err
	case value >= 0:
		return fmt.Errorf("%s looks like a value, not a column name, so the file appears to have no header; "+
			"add one, create the table first, or set %s to true or false", text.Quote(r.fields[value]), text.PropertyHeader)
	case next.fields == nil:
		return errOnlyRow
	}
	return errSparkHeader
}

// maxComparedRows is how many rows are compared with a possible header.
const maxComparedRows = 10

// differsFromRows reports whether a field of r is of another kind than all the values below it.
func differsFromRows(r headRecord, head []byte, atEnd bool) (bool, error) {
	hasOnlyPeriods, hasNumberedColumns := !slices.ContainsFunc(r.fields, isUnlikelyName), hasAscendingNumbers(r.fields)
	differs := func(name, value string) bool {
		if isPeriod(name) {
			return hasOnlyPeriods && !isNearYear(value) && !text.LooksLikeDate(value)
		}
		return (hasOnlyPeriods || hasNumberedColumns) && isWord(name) && text.LooksLikeValue(value)
	}
	isRuledOut, hasValue := make([]bool, len(r.fields)), make([]bool, len(r.fields))
	for row, count := r, 0; count < maxComparedRows; count++ {
		var isIncomplete bool
		if row, isIncomplete = readNextRecord(row, head); isIncomplete && !atEnd {
			return false, errIncomplete
		} else if row.fields == nil {
			break
		}
		if count == 0 && hasDefaultPandasNames(r, row) {
			return true, nil
		}
		values := row.fields[boolToInt(lacksLabelName(r, row)):]
		for i, value := range values[:min(len(values), len(r.fields))] {
			if !isMissing(value) {
				hasValue[i], isRuledOut[i] = true, isRuledOut[i] || !differs(r.fields[i], value)
			}
		}
		if !slices.Contains(isRuledOut, false) {
			break
		}
	}
	for i := range r.fields {
		if hasValue[i] && !isRuledOut[i] {
			return true, nil
		}
	}
	return false, nil
}

// placeholderPattern matches what a column of numbers may contain instead of one.
var placeholderPattern = regexp.MustCompile(`^(?i:\PL*|nan|nat|none|nil|[+-]?inf(inity)?)$`)

func isWord(field string) bool {
	return !isMissing(field) && !text.LooksLikeValue(field) && !placeholderPattern.MatchString(field)
}

// hasAscendingNumbers reports whether fields has several values, and they are numbers in ascending order, as in "id,1,2".
func hasAscendingNumbers(fields []string) bool {
	var numbers []float64
	for _, field := range fields {
		if !text.LooksLikeValue(field) {
			continue
		}
		number, err := strconv.ParseFloat(field, 64)
		if err != nil || len(numbers) > 0 && number <= numbers[len(numbers)-1] {
			return false
		}
		numbers = append(numbers, number)
	}
	return len(numbers) > 1
}

func isMissing(field string) bool { return field == "" || text.IsNullWord(field) }

// isPeriod reports whether field is a year or a date, which are the values that often name columns.
func isPeriod(field string) bool {
	return isIntegerBetween(field, 1900, 2100) || text.LooksLikeDate(field)
}

func isUnlikelyName(field string) bool { return text.LooksLikeValue(field) && !isPeriod(field) }

// isNearYear has a wider range than isPeriod, so that consecutive integers are of one kind.
func isNearYear(field string) bool { return isIntegerBetween(field, 1800, 2200) }

func isIntegerBetween(field string, low, high int) bool {
	n, err := strconv.Atoi(field)
	return err == nil && n >= low && n <= high
}

// hasDefaultPandasNames reports whether r and next start as a frame without names does: ",0,1" and "0,...".
func hasDefaultPandasNames(r, next headRecord) bool {
	for i, name := range r.fields[1:] {
		if name != strconv.Itoa(i) {
			return false
		}
	}
	return hasUnnamedFirstColumn(r.fields) && next.fields[0] == "0"
}

var identifierPattern = regexp.MustCompile(`^\w+$`)

// findFirstRow returns the first record at or after offset that is not a title. titleCount titles precede it.
func (d delimitedFormat) findFirstRow(delimiters, head []byte, offset, titleCount int, atEnd bool) (headRecord, error) {
	r, err := d.readNonBlankRecord(delimiters, head, offset, atEnd)
	if err != nil || r.fields == nil || d.expectsNoHeader() || d.isSpark || titleCount == maxTitles {
		return r, err
	}
	next, _ := readNextRecord(r, head)
	precedesBlankRow := next.fields != nil && len(next.nonEmpty) == 0
	isSingleCellTitle := len(r.nonEmpty) == 1 && (len(r.fields) > 2 || precedesBlankRow || r.nonEmpty[0][0] == '#')
	isTwoCellTitle := len(r.nonEmpty) == 2 && (len(r.fields) > 3 && len(next.nonEmpty) != 2 || precedesBlankRow && len(r.fields) > 2)
	isClearTitle := isSingleCellTitle || isTwoCellTitle
	isNarrow := len(r.nonEmpty) == 1 || len(r.nonEmpty) == 2 && (len(next.fields) != len(r.fields) || len(next.nonEmpty) > 2)
	if !isClearTitle && (!isNarrow || r.fields[0] == "") {
		return r, nil
	}
	below, err := d.findFirstRow(delimiters, head, r.end, titleCount+1, atEnd)
	// A header with unused columns has as many fields as its rows, and no fewer values.
	mayBeHeader := !precedesBlankRow && len(below.fields) == len(r.fields) && len(below.nonEmpty) <= len(r.nonEmpty)
	switch {
	case isClearTitle && (err != nil || len(below.fields) > 1 && !mayBeHeader):
		return below, err
	case errors.Is(err, errIncomplete):
		return r, err
	case err != nil, len(below.nonEmpty) <= len(r.nonEmpty), slices.ContainsFunc(below.nonEmpty, isUnlikelyName):
		return r, nil
	}
	// r may also be the header of rows that have more fields.
	if row, _ := readNextRecord(below, head); len(row.fields) != len(below.fields) && !lacksLabelName(below, row) {
		return r, nil
	}
	isTitle, err := differsFromRows(below, head, atEnd)
	isPhrase := len(r.fields) == 1 && !identifierPattern.MatchString(r.fields[0])
	if isTitle || isPhrase && below.delimiter == delimiters[0] && !below.isPadded && !lacksLabelName(r, next) {
		return below, err
	}
	return r, err
}

// readNonBlankRecord prefers the delimiter that gives the next record the same field count. At the end of the text, it returns no fields.
func (d delimitedFormat) readNonBlankRecord(delimiters, head []byte, offset int, atEnd bool) (headRecord, error) {
	for {
		candidates, err := d.readCandidates(delimiters, head, offset, atEnd)
		if atEnd && errors.Is(err, errIncomplete) {
			return headRecord{}, nil
		}
		if err != nil {
			return headRecord{}, err
		}
		for _, r := range candidates {
			if _, isIncomplete := readNextRecord(r, head); isIncomplete && !atEnd {
				return headRecord{}, errIncomplete
			}
		}
		getRank := func(r headRecord) []int {
			next, _ := readNextRecord(r, head)
			isSplit := len(r.fields) > 1
			isConsistent := isSplit && (next.fields == nil || len(next.fields) == len(r.fields) || lacksLabelName(r, next))
			return []int{
				boolToInt(len(r.nonEmpty) == 0), boolToInt(isSplit && r.delimiter == d.delimiter), boolToInt(isConsistent),
				boolToInt(isSplit && r.delimiter == d.defaultDelimiter), len(r.fields),
			}
		}
		r := slices.MaxFunc(candidates, func(a, b headRecord) int { return slices.Compare(getRank(a), getRank(b)) })
		if offset = r.end; len(r.nonEmpty) > 0 {
			return r, nil
		}
	}
}

// readNextRecord reads the record after r in r's dialect. It has no fields if there is none.
// isIncomplete is set if more text could change the result.
func readNextRecord(r headRecord, head []byte) (next headRecord, isIncomplete bool) {
	if r.end >= len(head)-1 {
		return headRecord{}, true
	}
	next, err := readRecord(r.dialect, head, r.end)
	if err != nil && r.delimiter == '\t' {
		next, _ = readRecord(dialect{delimiter: r.delimiter}, head, r.end) // the file may have no quoting
	}
	return next, errors.Is(err, errUnclosedQuote)
}
