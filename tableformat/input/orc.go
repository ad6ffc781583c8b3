package input

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/filefield"
	"icefs/tableformat/format/orc"
)

// orcFormat is an ORC file from any writer. Its field ids are ignored.
type orcFormat struct{}

func (orcFormat) read(ctx context.Context, file *io.SectionReader, t *boundTarget, sink batch.Sink) error {
	source, err := openORC(file)
	if err != nil {
		return err
	}
	if err := t.nameColumnsByPosition(source.columns); err != nil {
		return err
	}
	return source.sendRows(ctx, t, sink)
}

func (orcFormat) infer(_ context.Context, file *io.SectionReader) ([]iceberg.NestedField, error) {
	source, err := openORC(file)
	if err != nil {
		return nil, err
	}
	return inferFields("", source.columns)
}

func openORC(file *io.SectionReader) (*fieldFile, error) {
	reader, err := orc.Open(file, file.Size())
	if err != nil {
		return nil, classifyAsInvalid(err)
	}
	if isTransactional(reader.Fields()) {
		return nil, errkind.Unsupported.Errorf("the ORC file belongs to a transactional (ACID) Hive table, so other files may " +
			"delete or replace its rows; in Hive, copy the table to one that is not transactional, and load the files of that")
	}
	return newFieldFile(reader, func(field filefield.Field) calendarKind {
		if reader.HasJulianDates(field) {
			return calendarHybrid
		}
		return calendarGregorian
	}), nil
}

// isTransactional reports whether fields are those of an event of Hive ACID. The names of its transaction ids vary.
func isTransactional(fields []filefield.Field) bool {
	hasName := func(index int, name string) bool { return strings.EqualFold(fields[index].Name, name) }
	return len(fields) == 6 && hasName(0, "operation") && hasName(2, "bucket") && hasName(3, "rowId") && hasName(5, "row")
}

// nameColumnsByPosition replaces the names _col0, _col1 and so on, which Hive wrote before version 2, unless the table has
// such names. As in a text without a header, the columns are all those of the table, or those that are not in the path.
func (t *boundTarget) nameColumnsByPosition(columns []fileColumn) error {
	for i, column := range columns {
		if column.name != fmt.Sprintf("_col%d", i) || t.names.Find(column.name) >= 0 {
			return nil
		}
	}
	notInPath := slices.DeleteFunc(slices.Clone(t.fields), func(field iceberg.NestedField) bool {
		_, inPath := t.getPathValue(field)
		return inPath
	})
	for _, fields := range [][]iceberg.NestedField{t.fields, notInPath, nil} {
		if len(fields) == len(columns) {
			for i, field := range fields {
				columns[i].name = field.Name
			}
			return nil
		}
	}
	return errkind.Invalid.Errorf("the file's %d columns have Hive's placeholder names (_col0, _col1, ...) and are matched by position, "+
		"but the table has %d columns that are not in the path", len(columns), len(notInPath))
}
