package rewrite

import (
	"context"

	"icefs/tableformat"
	"icefs/tableformat/commit"
	"icefs/tableformat/datafile"
	"icefs/tableformat/partition"
)

// RewriteTasks rewrites tasks as one group, and returns the function that commits the new files.
func RewriteTasks(ctx context.Context, t *tableformat.Table, tasks []datafile.Task) (func() (commit.Result, error), error) {
	base, groups := t.State(), []*fileGroup{{inputs: tasks}}
	return func() (commit.Result, error) { return commitGroups(ctx, t, base, groups) }, rewriteGroups(ctx, t, base, groups)
}

func PlanDelete(ctx context.Context, t *tableformat.Table, filter partition.Filter) (commit.Change, error) {
	return newDeletePlanner(t, commit.NewPendingSnapshot(commit.SnapshotOptions{}), rowSet{scope: filter}).planTable(ctx, t.State())
}

// ListJoinedColumns returns the columns of inputs that an upsert puts on the build side of its second join.
func ListJoinedColumns(t *tableformat.Table, inputs ...*tableformat.StagedFiles) (names []string) {
	for _, field := range newRowMerger(t.State(), nil, inputs).suppliedFields {
		names = append(names, field.Name)
	}
	return names
}
