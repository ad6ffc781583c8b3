package input

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"

	"icefs/tableformat/format/text"
)

// indexColumn is the table column that stores a file's row labels: the unnamed first column that pandas and R write.
const indexColumn = "_index"

func hasUnnamedFirstColumn(names []string) bool { return len(names) > 1 && names[0] == "" }

// nameIndexColumn returns names, with indexColumn for an unnamed first column if the table has it.
func (t *boundTarget) nameIndexColumn(names []string) []string {
	if !hasUnnamedFirstColumn(names) || t.names.Find(indexColumn) < 0 || slices.Contains(names, indexColumn) {
		return names
	}
	return slices.Concat([]string{indexColumn}, names[1:])
}

// lacksLabelName reports whether row starts with a label for which header has no field, as in R's write.table. A row
// with an extra comma looks the same, so the label must be quoted unless the delimiter is a tab. So does a header below a title.
func lacksLabelName(header, row headRecord) bool {
	return len(header.fields) > 0 && header.fields[0] != "" && len(row.fields) == len(header.fields)+1 &&
		(len(header.fields) > 1 && row.fields[0] != "" || row.fields[0] == "1") && row.fields[len(row.fields)-1] != "" &&
		(header.startsWithQuote && row.startsWithQuote || header.delimiter == '\t' && !row.hasQuotedField)
}

// addLabelColumn inserts an unnamed column before those of the header, unless there is one.
func (f *delimitedFile) addLabelColumn() error {
	if f.headerRecord.fields == nil || hasUnnamedFirstColumn(f.layout.Columns) {
		return nil
	}
	result := f.layout.SampleResult
	err := f.bindColumns(f.headerRecord, slices.Concat([]string{""}, f.headerRecord.fields))
	f.layout.SampleResult, f.parsers = result, f.newParsers(result.Notation)
	return err
}

// rowLabels has statistics of the values of an unnamed first column.
type rowLabels struct {
	count, lowest, previous uint64
	// hasGap is set unless the labels are 0, 1, 2... or 1, 2, 3...
	hasGap bool
}

func parseRowLabel(label []byte) (uint64, bool) {
	n, err := strconv.ParseUint(string(label), 10, 64)
	return n, err == nil && (label[0] != '0' || len(label) == 1)
}

func (l *rowLabels) add(label []byte) {
	if len(label) == 0 {
		return
	}
	n, isNumber := parseRowLabel(label)
	if l.count == 0 {
		l.lowest, l.hasGap = n, n > 1 || !isNumber
	} else {
		l.lowest, l.hasGap = min(l.lowest, n), l.hasGap || n != l.previous+1 || !isNumber
	}
	l.count, l.previous = l.count+1, n
}

// arePositions reports whether the labels may be row numbers, also after a filter or a sort. Years and IDs start too high.
func (l *rowLabels) arePositions() bool { return l.count > 0 && l.lowest <= l.count }

// observeRowLabel settles whether the unnamed first column has row numbers, which are not stored.
func (f *delimitedFile) observeRowLabel(label []byte) error {
	s := &f.sample
	s.labels.add(bytes.TrimSpace(label))
	if !f.dropsFirstColumn() || s.previous.HasRowNumbers {
		return nil
	}
	// The labels may be the values of a column that the file lacks, and an unquoted short header may lack its last name instead.
	header := f.headerRecord
	isShortHeader := header.fields != nil && len(header.fields) < f.fieldCount && !header.startsWithQuote
	mayBeData := s.lacksFirstColumn || s.lacksColumns && isShortHeader || s.labels.hasGap && (s.lacksColumns || isShortHeader)
	if s.labels.count > 0 && mayBeData {
		return newRowLabelError(label)
	}
	f.layout.HasRowNumbers = f.layout.HasRowNumbers || s.labels.arePositions()
	return nil
}

func (f *delimitedFile) dropsFirstColumn() bool {
	return hasUnnamedFirstColumn(f.layout.Columns) && slices.Contains(f.unnamedColumns, 0)
}

// checkUnnamedValue rejects a value that would be lost because its column has no name.
func (f *delimitedFile) checkUnnamedValue(column int, value []byte) error {
	if len(value) == 0 {
		return nil
	}
	if column > 0 {
		return fmt.Errorf("field %d has the value %s, but its column has no name", column+1, text.Quote(string(value)))
	}
	if _, isNumber := parseRowLabel(value); !isNumber || !f.layout.HasRowNumbers {
		return newRowLabelError(value)
	}
	return nil
}

func newRowLabelError(label []byte) error {
	return fmt.Errorf("field 1 has the value %s, which may be data and not a row number, but its column has no name; name it in the header, "+
		"add the column %s to the table, or omit it (index=False in pandas, row.names=FALSE in R)", text.Quote(string(label)), indexColumn)
}
