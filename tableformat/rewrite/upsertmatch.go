package rewrite

import (
	"context"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table/dv"

	"icefs/tableformat/base/budget"
	"icefs/tableformat/base/parallel"
	"icefs/tableformat/base/progress"
	"icefs/tableformat/batch"
	"icefs/tableformat/commit"
	"icefs/tableformat/datafile"
	"icefs/tableformat/format/text"
	"icefs/tableformat/hashjoin"
	"icefs/tableformat/scan"
	"icefs/tableformat/tablestate"
)

// positionBits is the width of a row's position in its address. The higher bits are the index of its task.
const positionBits = 36

// findMatches returns the live rows of state that have a key of the input.
func (p *upsertPlanner) findMatches(ctx context.Context, state *tablestate.State, key upsertKey) (matches []deletedPositions, err error) {
	tasks, err := p.listPartitionTasks(ctx, state, key)
	if err != nil {
		return nil, err
	}
	taskKeys := make([]taskKey, len(tasks))
	var newTasks []datafile.Task
	for i, task := range tasks {
		taskKeys[i] = getTaskKey(state, task)
		if _, isSearched := p.positions[taskKeys[i]]; !isSearched {
			newTasks = append(newTasks, task)
		}
	}
	// The first search also validates the input's keys, so it runs even without tasks.
	var found []*dv.RoaringPositionBitmap
	if len(newTasks) > 0 || len(p.positions) == 0 {
		if found, err = p.searchTasks(ctx, state, key, newTasks); err != nil {
			return nil, key.explainJoinError(err)
		}
	}
	for i, task := range newTasks {
		p.positions[getTaskKey(state, task)] = found[i]
	}
	for i, task := range tasks {
		if positions := p.positions[taskKeys[i]]; positions != nil {
			matches = append(matches, deletedPositions{task, positions})
		}
	}
	return matches, nil
}

// searchTasks returns the matching positions of each task, or nil.
func (p *upsertPlanner) searchTasks(
	ctx context.Context, state *tablestate.State, key upsertKey, tasks []datafile.Task,
) (positions []*dv.RoaringPositionBitmap, err error) {
	indexes := make([]*boundsIndex, len(key))
	for i, column := range key {
		if indexes[i], err = newBoundsIndex(state, tasks, column); err != nil {
			return nil, err
		}
	}
	join, closeJoin, err := p.newJoin(ctx, state, key, key.selectFields(state.Metadata.CurrentSchema()))
	if err != nil {
		return nil, err
	}
	defer closeJoin()
	err = parallel.ForEach(ctx, len(p.staged), func(ctx context.Context, i int) error {
		return scanKeys(ctx, state, datafile.Task{File: p.staged[i]}, key, func(keys *batch.Batch, rows []int32) error {
			if err := key.checkNotNull(keys); err != nil {
				return err
			}
			for i, index := range indexes {
				index.addValues(keys.Columns[i])
			}
			return join.AddBuildRows(keys, rows)
		})
	})
	if err != nil {
		return nil, err
	}
	isExcluded := make([]bool, len(tasks))
	for _, index := range indexes {
		index.excludeFiles(isExcluded)
	}

	counter := progress.Counter{Unit: "files", Total: int64(len(tasks))}
	err = parallel.ForEach(ctx, len(tasks), func(ctx context.Context, i int) error {
		defer counter.Increment(ctx)
		if isExcluded[i] {
			return nil
		}
		addresses, nextAddress := batch.NewVector(iceberg.PrimitiveTypes.Int64), int64(i)<<positionBits
		return scanKeys(ctx, state, tasks[i], key, func(keys *batch.Batch, liveRows []int32) error {
			addresses.Len, addresses.Int64 = keys.Len, slices.Grow(addresses.Int64[:0], keys.Len)[:keys.Len]
			for row := range addresses.Int64 {
				addresses.Int64[row] = nextAddress + int64(row)
			}
			nextAddress, keys.Columns = nextAddress+int64(keys.Len), append(keys.Columns, addresses)
			return join.AddProbeRows(keys, liveRows)
		})
	})
	if err != nil {
		return nil, err
	}
	return p.collectPositions(ctx, join, len(tasks))
}

// collectPositions takes a join whose probe rows end with their address.
func (p *upsertPlanner) collectPositions(ctx context.Context, join *hashjoin.Join, taskCount int) ([]*dv.RoaringPositionBitmap, error) {
	positions, hadMatches := make([]*dv.RoaringPositionBitmap, taskCount), p.hasMatches
	return positions, join.ForEachBucket(ctx, func(bucket hashjoin.Bucket) error {
		isMatched := make([]bool, bucket.Build.Len)
		return bucket.ForEachMatch(ctx, func(probe *batch.Batch, probeRows, buildRows []int32) error {
			addresses := probe.Columns[len(probe.Columns)-1].Int64
			for i, row := range probeRows {
				task := addresses[row] >> positionBits
				if positions[task] == nil {
					positions[task] = dv.NewRoaringPositionBitmap()
				}
				positions[task].Set(uint64(addresses[row] & (1<<positionBits - 1)))
				p.mayMatchTwice = p.mayMatchTwice || hadMatches || isMatched[buildRows[i]]
				p.hasMatches, isMatched[buildRows[i]] = true, true
			}
			return nil
		})
	})
}

// newJoin reserves the memory for a join whose build side is the input's values of fields.
func (p *upsertPlanner) newJoin(
	ctx context.Context, state *tablestate.State, key upsertKey, fields []iceberg.NestedField,
) (_ *hashjoin.Join, closeJoin func(), err error) {
	schema := state.Metadata.CurrentSchema()
	config := hashjoin.Config{
		KeyCount: len(key), BuildRowCount: commit.CountFiles(p.staged).Records, SpillDir: p.table.NewWriterConfig(state, schema).SpillDir,
	}
	for _, input := range p.write.Inputs {
		rowCount := input.CountRows()
		for _, field := range fields {
			column, isSupplied := input.SuppliedColumns[field.ID]
			if !isSupplied {
				column.MemoryBytes = rowCount * int64(text.GetNullSize(field.Type))
			}
			config.BuildBytes += column.MemoryBytes
		}
	}
	release, err := budget.Join.Reserve(ctx, config.EstimateMemory())
	if err != nil {
		return nil, nil, err
	}
	join := hashjoin.New(config)
	return join, func() { join.Close(); release() }, nil
}

// scanKeys yields the key columns of every row of a task's file, and the indexes of the live rows.
func scanKeys(ctx context.Context, state *tablestate.State, task datafile.Task, key upsertKey, yield func(*batch.Batch, []int32) error) error {
	keySchema := iceberg.NewSchema(0, key.selectFields(state.Metadata.CurrentSchema())...)
	return scanTask(ctx, state, scan.Selection{Task: task, Schema: keySchema}, func(b *batch.Batch, liveRows []int32) error {
		return yield(key.buildJoinBatch(keySchema, b), liveRows)
	})
}
