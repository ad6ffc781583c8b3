package ingest

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"io"
	"os"
	"strconv"

	"github.com/dustin/go-humanize/english"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/input"
)

const (
	// RejectsHeader is the first line of a CSV file of the records of a RejectLog.
	RejectsHeader = "source,line,cause,text\n"
	// MaxDescribedRows bounds the result of DescribeRejectedRows.
	MaxDescribedRows = 100
)

// RejectLog receives the invalid rows of the files of one commit, which are converted one at a time.
type RejectLog struct {
	// Limit is the number of invalid rows above which the commit fails.
	Limit int64
	// Spool stores the rows as CSV records. Without it they are only counted, and each file is read to its end.
	Spool *os.File

	size   int64
	record bytes.Buffer
}

// rejectedRows are the invalid rows of one conversion.
type rejectedRows struct {
	count int64
	// start and size locate the records in RejectLog.Spool.
	start, size  int64
	descriptions []string
}

// startRejecting returns input.Target.Reject for a new conversion.
func (f *InputFile) startRejecting() func(input.RejectedRow) error {
	if f.Rejects == nil {
		return nil
	}
	f.forgetRejectedRows()
	return f.rejectRow
}

func (f *InputFile) forgetRejectedRows() {
	if f.Rejects != nil {
		f.rejected = rejectedRows{start: f.Rejects.size}
	}
}

func (f *InputFile) rejectRow(row input.RejectedRow) error {
	log, rows := f.Rejects, &f.rejected
	if rows.count++; rows.count <= MaxDescribedRows {
		rows.descriptions = append(rows.descriptions, fmt.Sprintf("%s: line %d: %s", f.Source, row.Line, row.Cause))
	}
	switch {
	case log.Spool == nil:
		return nil
	case rows.count > log.Limit && f.earlier.base == nil:
		return errkind.Invalid.Errorf("line %d: %s; %s", row.Line, row.Cause, log.describeExcess())
	case rows.count > log.Limit:
		return nil // These may be in the part of the file that is already loaded, and then do not count.
	}
	log.record.Reset()
	if err := csv.NewWriter(&log.record).WriteAll([][]string{{f.Source, strconv.FormatInt(row.Line, 10), row.Cause, string(row.Text)}}); err != nil {
		return err
	}
	n, err := log.Spool.WriteAt(log.record.Bytes(), log.size)
	log.size, rows.size = log.size+int64(n), rows.size+int64(n)
	return err
}

func (l *RejectLog) describeExcess() string {
	return fmt.Sprintf("more than --max-errors=%d rows are invalid, so nothing was loaded: --dry-run lists them", l.Limit)
}

// getRejectedRows returns none for a file that is skipped.
func (f *InputFile) getRejectedRows() rejectedRows {
	if f.duplicate != nil {
		return rejectedRows{}
	}
	return f.rejected
}

// CountRejectedRows returns the number of invalid rows in the parts of files that are new to the table.
func CountRejectedRows(files []*InputFile) (count int64) {
	for _, f := range files {
		count += f.getRejectedRows().count
	}
	return count
}

// DescribeRejectedRows returns the source, line and cause of the first rows that CountRejectedRows counts.
func DescribeRejectedRows(files []*InputFile) (descriptions []string) {
	for _, f := range files {
		more := f.getRejectedRows().descriptions
		descriptions = append(descriptions, more[:min(len(more), MaxDescribedRows-len(descriptions))]...)
	}
	return descriptions
}

// ReadRecords returns the CSV records of the rows that CountRejectedRows counts.
func (l *RejectLog) ReadRecords(files []*InputFile) io.Reader {
	var parts []io.Reader
	for _, f := range files {
		rows := f.getRejectedRows()
		parts = append(parts, io.NewSectionReader(l.Spool, rows.start, rows.size))
	}
	return io.MultiReader(parts...)
}

// checkRejectedRows fails if the valid rows of files must not be committed without the others.
func checkRejectedRows(target Target, files []*InputFile, validRowCount int64) error {
	switch count, log := CountRejectedRows(files), files[0].Rejects; {
	case count == 0:
	case count > log.Limit && log.Spool == nil:
		return errkind.Invalid.Errorf("the load would fail: %s invalid, and --max-errors is %d",
			english.Plural(int(count), "row is", "rows are"), log.Limit)
	case count > log.Limit:
		return errkind.Invalid.Errorf("%s; %s", DescribeRejectedRows(files)[0], log.describeExcess())
	case validRowCount == 0 && target.Mode == ModeOverwriteAll:
		return errkind.Invalid.Errorf("%s; no row is valid, so the overwrite would only delete rows", DescribeRejectedRows(files)[0])
	}
	return nil
}
