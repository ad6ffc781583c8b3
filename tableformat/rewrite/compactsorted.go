package rewrite

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"icefs/tableformat"
	"icefs/tableformat/base/budget"
	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/extsort"
	"icefs/tableformat/fanout"
	"icefs/tableformat/partition"
	"icefs/tableformat/tablestate"
)

func bindSortOrder(state *tablestate.State) ([]extsort.Field, error) {
	return extsort.BindOrder(state.Metadata.SortOrder(), state.Metadata.CurrentSchema())
}

// rewriteSorted is rewriteFiles with the rows sorted by fields. A writer keeps the order of each partition's rows, so
// the new files of a partition have consecutive ranges.
func rewriteSorted(
	ctx context.Context, t *tableformat.Table, state *tablestate.State, tasks []datafile.Task, fields []extsort.Field,
) ([]*datafile.File, error) {
	schema, memoryBytes := getRewriteSchema(state.Metadata), estimateSortMemory(tasks)
	files, err := writeDataFiles(ctx, t, state, func(writer *fanout.Writer) error {
		return budget.Join.Run(ctx, memoryBytes, func() error {
			spillDir := t.NewWriterConfig(state, schema).SpillDir
			sorter, err := extsort.New(extsort.Config{Schema: schema, Fields: fields, MemoryBytes: memoryBytes, SpillDir: spillDir})
			if err != nil {
				return err
			}
			defer sorter.Close()
			if err := scanKeptRows(ctx, state, tasks, nil, sorter.AddRows); err != nil {
				return err
			}
			return sorter.ReadSorted(ctx, newSequentialWriter(writer))
		})
	})
	for _, file := range files {
		file.SortOrderID = new(state.Metadata.DefaultSortOrder())
	}
	return files, err
}

// estimateSortMemory lets the sorts of small partitions run in parallel. A sort that needs more spills.
func estimateSortMemory(tasks []datafile.Task) int {
	const minBytes, bytesPerStoredByte, bytesPerRow = 8 << 20, 16, 128
	size := int64(minBytes)
	for _, task := range tasks {
		size += bytesPerStoredByte*task.File.Size + bytesPerRow*task.File.RowCount
	}
	return int(min(size, extsort.MaxMemoryBytes))
}

// selectFilesToSort returns the files of one partition to rewrite, so that all are sorted, at most one run has small files,
// and their ranges are disjoint. The other files lie entirely before or after them.
func selectFilesToSort(files []compactionFile, spec partition.Spec, fields []extsort.Field, targetBytes int64) []compactionFile {
	clusters := clusterByRange(files, spec, fields)
	isUnsorted := func(cluster []compactionFile) bool {
		return countRuns(cluster) > 1 || slices.ContainsFunc(cluster, func(f compactionFile) bool { return f.needsRewrite })
	}
	smallFiles := slices.DeleteFunc(slices.Clone(files), func(f compactionFile) bool { return !f.isSmall })
	if !slices.ContainsFunc(clusters, isUnsorted) && countRuns(smallFiles) <= 1 && !hasMergeableRun(files, targetBytes) {
		return nil
	}
	first, last := -1, -1
	for i, cluster := range clusters {
		if isUnsorted(cluster) || slices.ContainsFunc(cluster, func(f compactionFile) bool { return f.isSmall }) {
			if last = i; first < 0 {
				first = i
			}
		}
	}
	if first < 0 {
		return nil
	}
	return slices.Concat(clusters[first : last+1]...)
}

// runID is equal for the files that one writer wrote in sequence, which icefs and Java number with the last part of the name.
// If they are sorted, their ranges are consecutive, even where their bounds cannot show that.
type runID struct {
	snapshotID int64
	namePrefix string
}

func getRunID(file *datafile.File) runID {
	name := file.Path[strings.LastIndexByte(file.Path, '/')+1:]
	prefix, _, _ := strings.CutLast(name, "-")
	return runID{file.SnapshotID, prefix}
}

func countRuns(files []compactionFile) int {
	ids := map[runID]bool{}
	for _, f := range files {
		ids[getRunID(f.File)] = true
	}
	return len(ids)
}

// hasMergeableRun reports whether a run was written with a smaller target size. Otherwise any two consecutive files exceed it.
func hasMergeableRun(files []compactionFile, targetBytes int64) bool {
	counts, sizes := map[runID]int64{}, map[runID]int64{}
	for _, f := range files {
		counts[getRunID(f.File)]++
		sizes[getRunID(f.File)] += f.File.Size
	}
	for id, count := range counts {
		if sizes[id]/targetBytes < count/2 {
			return true
		}
	}
	return false
}

// clusterByRange groups the files whose ranges may overlap, and orders the groups by range. It compares the first sort
// field that is not constant in a partition.
func clusterByRange(files []compactionFile, spec partition.Spec, fields []extsort.Field) (clusters [][]compactionFile) {
	index := slices.IndexFunc(fields, func(f extsort.Field) bool { return !slices.ContainsFunc(spec.Fields, f.IsEquivalent) })
	if index < 0 {
		return [][]compactionFile{files}
	}
	type fileRange struct {
		file         compactionFile
		lower, upper sortPosition
	}
	ranges := make([]fileRange, len(files))
	for i, f := range files {
		ranges[i].file = f
		ranges[i].lower, ranges[i].upper = getSortRange(f.File, spec, fields[index])
	}
	slices.SortStableFunc(ranges, func(a, b fileRange) int { return comparePositions(a.lower, b.lower) })
	var upper sortPosition
	for i, r := range ranges {
		if i == 0 || comparePositions(upper, r.lower) < 0 {
			clusters, upper = append(clusters, nil), r.upper
		} else if comparePositions(upper, r.upper) < 0 {
			upper = r.upper
		}
		clusters[len(clusters)-1] = append(clusters[len(clusters)-1], r.file)
	}
	return clusters
}

// sortPosition is a bound in the ascending order of one field. value is set only for rankValue.
type sortPosition struct {
	rank  int
	value batch.Value
}

const (
	rankLowNull = iota
	rankBelowValues
	rankValue
	rankAboveValues
	rankNaN
	rankHighNull
)

func comparePositions(a, b sortPosition) int {
	return cmp.Or(cmp.Compare(a.rank, b.rank), batch.Compare(a.value, b.value))
}

// getSortRange bounds the values of field in file by its statistics.
func getSortRange(file *datafile.File, spec partition.Spec, field extsort.Field) (lower, upper sortPosition) {
	r := file.GetColumnRange(spec, field.SourceID, field.Source)
	lowerValue, lowerErr := field.Apply(r.Lower)
	upperValue, upperErr := field.Apply(r.Upper)
	isBounded := !r.Lower.IsNull() && lowerErr == nil && upperErr == nil && field.Transform.PreservesOrder()
	var positions []sortPosition
	switch {
	case r.MayHaveNull && field.HasNullsLast == field.IsDescending:
		positions = append(positions, sortPosition{rank: rankLowNull})
	case r.MayHaveNull:
		positions = append(positions, sortPosition{rank: rankHighNull})
	}
	if r.MayHaveNaN {
		positions = append(positions, sortPosition{rank: rankNaN})
	}
	if isBounded {
		positions = append(positions, sortPosition{rankValue, lowerValue}, sortPosition{rankValue, upperValue})
	} else if !r.IsEmpty || len(positions) == 0 {
		positions = append(positions, sortPosition{rank: rankBelowValues}, sortPosition{rank: rankAboveValues})
	}
	return slices.MinFunc(positions, comparePositions), slices.MaxFunc(positions, comparePositions)
}
