package rewrite

import (
	"context"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/parallel"
	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/fanout"
	"icefs/tableformat/hashjoin"
	"icefs/tableformat/input"
	"icefs/tableformat/scan"
	"icefs/tableformat/tablestate"
)

// mergedFiles is the result of writeMergedRows, with all that it depends on.
type mergedFiles struct {
	files []*datafile.File
	// sources has the key of one staged file, which covers the schema and the spec, and of each matched task.
	sources []taskKey
}

// getOrWriteNewFiles returns the data files with the updated and the inserted rows.
func (p *upsertPlanner) getOrWriteNewFiles(
	ctx context.Context, state *tablestate.State, key upsertKey, matches []deletedPositions,
) ([]*datafile.File, error) {
	merger := newRowMerger(state, key, p.write.Inputs)
	if len(merger.keptFields) == 0 && (len(matches) == 0 || !p.mayMatchTwice && state.Metadata.Version() < 3) {
		return p.staged, nil
	}
	sources := []taskKey{getTaskKey(state, datafile.Task{File: p.staged[0]})}
	for _, match := range matches {
		sources = append(sources, getTaskKey(state, match.task))
	}
	if !slices.Equal(sources, p.merged.sources) {
		files, err := writeDataFiles(ctx, p.table, state, func(writer *fanout.Writer) error {
			merger.writer = writer
			return p.writeMergedRows(ctx, state, merger, matches)
		})
		if err != nil {
			return nil, err
		}
		p.pending.TakeOwnership(files)
		p.merged = mergedFiles{files, sources}
	}
	return p.merged.files, nil
}

// writeMergedRows joins the input with the kept columns of the matching rows.
func (p *upsertPlanner) writeMergedRows(ctx context.Context, state *tablestate.State, m *rowMerger, matches []deletedPositions) error {
	join, closeJoin, err := p.newJoin(ctx, state, m.key, m.suppliedFields)
	if err != nil {
		return err
	}
	defer closeJoin()
	schema, layoutByFile := iceberg.NewSchema(0, m.suppliedFields...), map[*datafile.File]int{}
	for _, input := range p.write.Inputs {
		for _, file := range input.Files {
			layoutByFile[file] = m.findLayout(input)
		}
	}
	err = parallel.ForEach(ctx, len(p.staged), func(ctx context.Context, i int) error {
		layouts := batch.NewVector(iceberg.PrimitiveTypes.Int32)
		return scanTask(ctx, state, scan.Selection{Task: datafile.Task{File: p.staged[i]}, Schema: schema}, func(b *batch.Batch, rows []int32) error {
			layouts.Reset()
			layouts.AppendRepeat(batch.Int(int64(layoutByFile[p.staged[i]])), b.Len)
			return join.AddBuildRows(m.key.buildJoinBatch(schema, b, append(slices.Clip(b.Columns), layouts)...), rows)
		})
	})
	if err != nil {
		return err
	}
	oldSchema := m.getOldRowSchema()
	err = parallel.ForEach(ctx, len(matches), func(ctx context.Context, i int) error {
		return scanTask(ctx, state, scan.Selection{Task: matches[i].task, Schema: oldSchema}, func(b *batch.Batch, liveRows []int32) error {
			return join.AddProbeRows(m.key.buildJoinBatch(oldSchema, b, b.Columns[:len(m.keptFields)+m.countRowIDColumns()]...), liveRows)
		})
	})
	if err != nil {
		return err
	}
	return join.ForEachBucket(ctx, func(bucket hashjoin.Bucket) error { return m.writeBucket(ctx, bucket) })
}

// rowMerger builds each new row from a row of the input, and a row of the table or the defaults.
//
// An input row is the key, suppliedFields and the index of its layout. An old row is the key,
// keptFields and, from format v3 on, the row ID.
type rowMerger struct {
	key    upsertKey
	target input.Target
	// layouts has, for each distinct set of input columns, an element for each column of the table.
	layouts [][]columnPresence
	// suppliedFields are the columns that some input row has, and keptFields those that some input row lacks.
	suppliedFields, keptFields []iceberg.NestedField
	// sources has an element for each column of the table.
	sources []columnSource

	writer       *fanout.Writer
	output       *batch.Batch
	nextBatchSeq int
}

// columnPresence tells which rows of an input have a column.
type columnPresence int

const (
	inNoRow columnPresence = iota
	inSomeRows
	inAllRows
)

// columnSource has the indexes of a column in suppliedFields and keptFields. Each is valid only if that list has the column.
type columnSource struct{ suppliedIndex, keptIndex int }

func newRowMerger(state *tablestate.State, key upsertKey, inputs []*tableformat.StagedFiles) *rowMerger {
	m := &rowMerger{
		key: key, output: batch.New(getRewriteSchema(state.Metadata)),
		target: input.Target{Schema: state.Metadata.CurrentSchema(), Spec: state.BindCurrentSpec()},
	}
	for _, input := range inputs {
		if len(input.Files) > 0 {
			m.findLayout(input)
		}
	}
	for i, field := range m.target.Schema.Fields() {
		m.sources = append(m.sources, columnSource{len(m.suppliedFields), len(m.keptFields)})
		if slices.ContainsFunc(m.layouts, func(layout []columnPresence) bool { return layout[i] != inNoRow }) {
			m.suppliedFields = append(m.suppliedFields, field)
		}
		if slices.ContainsFunc(m.layouts, func(layout []columnPresence) bool { return layout[i] != inAllRows }) {
			m.keptFields = append(m.keptFields, field)
		}
	}
	return m
}

// findLayout returns the index of the input's layout, which it adds if necessary.
func (m *rowMerger) findLayout(input *tableformat.StagedFiles) int {
	layout := make([]columnPresence, m.target.Schema.NumFields())
	for i := range layout {
		if column, isSupplied := input.SuppliedColumns[m.target.Schema.Field(i).ID]; column.IsOmittedInSomeRows {
			layout[i] = inSomeRows
		} else if isSupplied {
			layout[i] = inAllRows
		}
	}
	index := slices.IndexFunc(m.layouts, func(other []columnPresence) bool { return slices.Equal(other, layout) })
	if index < 0 {
		index, m.layouts = len(m.layouts), append(m.layouts, layout)
	}
	return index
}

func (m *rowMerger) countRowIDColumns() int {
	return min(1, len(m.output.Columns)-m.target.Schema.NumFields())
}

// getOldRowSchema returns the columns of an old row after its key, and then those that contain the key.
func (m *rowMerger) getOldRowSchema() *iceberg.Schema {
	fields := slices.Clone(m.keptFields)
	if m.countRowIDColumns() > 0 {
		fields = append(fields, iceberg.RowID())
	}
	return iceberg.NewSchema(0, append(fields, m.key.selectFields(m.target.Schema)...)...)
}

func (m *rowMerger) writeBucket(ctx context.Context, bucket hashjoin.Bucket) error {
	isMatched := make([]bool, bucket.Build.Len)
	err := bucket.ForEachMatch(ctx, func(old *batch.Batch, oldRows, inputRows []int32) error {
		for _, row := range inputRows {
			isMatched[row] = true
		}
		return m.writeRows(bucket.Build, inputRows, oldRows, func(index int) (*batch.Vector, error) { return old.Columns[len(m.key)+index], nil })
	})
	if err != nil {
		return err
	}
	var newRows []int32
	for row, isOld := range isMatched {
		if !isOld {
			newRows = append(newRows, int32(row))
		}
	}
	return m.writeRows(bucket.Build, newRows, make([]int32, len(newRows)), m.getDefault)
}

// getDefault returns the one-row value that an inserted row has for keptFields[index], or for the row ID that follows them.
func (m *rowMerger) getDefault(index int) (*batch.Vector, error) {
	if index == len(m.keptFields) {
		return m.target.GetDefault(iceberg.RowID())
	}
	value, err := m.target.GetDefault(m.keptFields[index])
	if err != nil {
		return nil, fmt.Errorf("column %q: %w", m.keptFields[index].Name, err)
	}
	return value, nil
}

// columnGetter returns a column of old rows or of the defaults, by its index in keptFields. The row ID follows those.
type columnGetter func(index int) (*batch.Vector, error)

// writeRows writes each of inputRows, with its other columns from the same element of otherRows.
func (m *rowMerger) writeRows(input *batch.Batch, inputRows, otherRows []int32, getOtherColumn columnGetter) error {
	const maxBatchRows = 4096
	layouts := input.Columns[len(input.Columns)-1].Int32
	var layoutInputRows, layoutOtherRows []int32
	for layoutIndex, layout := range m.layouts {
		layoutInputRows, layoutOtherRows = layoutInputRows[:0], layoutOtherRows[:0]
		for i, row := range inputRows {
			if int(layouts[row]) == layoutIndex {
				layoutInputRows, layoutOtherRows = append(layoutInputRows, row), append(layoutOtherRows, otherRows[i])
			}
		}
		if err := m.checkOmissions(layout, input, layoutInputRows, layoutOtherRows, getOtherColumn); err != nil {
			return err
		}
		for start := 0; start < len(layoutInputRows); start += maxBatchRows {
			end := min(start+maxBatchRows, len(layoutInputRows))
			if err := m.buildRows(layout, input, layoutInputRows[start:end], layoutOtherRows[start:end], getOtherColumn); err != nil {
				return errkind.Invalid.Errorf("cannot insert the new key %s: %w", m.key.formatRow(input, int(layoutInputRows[start])), err)
			}
			if err := m.writer.Write(m.nextBatchSeq, m.output); err != nil {
				return err
			}
			m.nextBatchSeq++
		}
	}
	return nil
}

// checkOmissions fails if the result depends on whether a key that a JSON object lacks means null or no change.
func (m *rowMerger) checkOmissions(layout []columnPresence, input *batch.Batch, inputRows, otherRows []int32, getOtherColumn columnGetter) error {
	for i, presence := range layout {
		if presence != inSomeRows {
			continue
		}
		values := input.Columns[len(m.key)+m.sources[i].suppliedIndex]
		other, err := getOtherColumn(m.sources[i].keptIndex)
		for j, row := range inputRows {
			if values.IsNull(int(row)) && (err != nil || !other.IsNull(int(otherRows[j]))) {
				return errkind.Invalid.Errorf("only some objects of the input have column %q, so it is ambiguous whether the row with key %s "+
					"gets null there: give every object that column, or put the objects without it in a separate file",
					m.target.Schema.Field(i).Name, m.key.formatRow(input, int(row)))
			}
		}
	}
	return nil
}

// buildRows fills m.output with rows of one layout.
func (m *rowMerger) buildRows(layout []columnPresence, input *batch.Batch, inputRows, otherRows []int32, getOtherColumn columnGetter) error {
	m.output.Reset()
	m.output.Len = len(inputRows)
	for i, column := range m.output.Columns {
		otherIndex := len(m.keptFields)
		switch {
		case i > len(layout): // A null _last_updated_sequence_number is inherited from the commit.
			column.AppendNulls(len(inputRows))
			continue
		case i < len(layout) && layout[i] != inNoRow:
			column.AppendRows(input.Columns[len(m.key)+m.sources[i].suppliedIndex], inputRows)
			continue
		case i < len(layout):
			otherIndex = m.sources[i].keptIndex
		}
		other, err := getOtherColumn(otherIndex)
		if err != nil {
			return err
		}
		column.AppendRows(other, otherRows)
	}
	return nil
}
