package control

import (
	"cmp"
	"context"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/format/text"
)

func init() {
	registerRules(
		&syntaxRule{keywords: "rollback", usage: "rollback SNAPSHOT_ID|TAG|BRANCH|20211219T100000Z", parse: parseRollback},
		&syntaxRule{keywords: "reset load history", usage: "reset load history", parse: parseResetLoadHistory},
	)
	registerProcedures(
		procedure{name: "rollback_to_snapshot", positional: []string{"table", "snapshot_id"}, requiresOneOf: []string{"snapshot_id"},
			newStatement: newRollbackCall},
		procedure{name: "set_current_snapshot", positional: []string{"table", "snapshot_id", "ref"}, requiresOneOf: []string{"snapshot_id", "ref"},
			newStatement: newRollbackCall},
		procedure{name: "rollback_to_timestamp", positional: []string{"table", "timestamp"}, requiresOneOf: []string{"timestamp"},
			newStatement: newRollbackToTimestampCall},
	)
}

const snapshotDescription = "a snapshot id, a tag, a branch or a time such as 20211219T100000Z"

func parseRollback(p *parser) statement {
	return newRollbackStatement(p.parseText(snapshotDescription, ""))
}

func newRollbackCall(_ *parser, args procedureArguments) statement {
	return newRollbackStatement(cmp.Or(args["ref"], args["snapshot_id"]))
}

func newRollbackStatement(selector string) statement {
	return statement{run: func(ctx context.Context, s Scope) (string, error) {
		return "rolled back to " + selector, s.recordMove(ctx, s.Table.BranchName(), s.Table.Rollback(ctx, selector))
	}}
}

func newRollbackToTimestampCall(p *parser, args procedureArguments) statement {
	instant, err := text.Parse(iceberg.TimestampTzType{}, args["timestamp"])
	if err != nil {
		p.fail(errkind.Invalid.Errorf("timestamp: %w", err))
	}
	return statement{run: func(ctx context.Context, s Scope) (string, error) {
		err := s.Table.RollbackToAncestorBefore(ctx, time.UnixMicro(instant.Int()))
		return "rolled back to the last snapshot before " + args["timestamp"], s.recordMove(ctx, s.Table.BranchName(), err)
	}}
}

// recordMove follows a commit that moves the ref name to an existing snapshot, and returns its error.
func (s Scope) recordMove(ctx context.Context, name string, commitErr error) error {
	if commitErr == nil && name == table.MainBranch {
		s.LoadHistory.RecordMainHead(ctx)
	}
	return commitErr
}

func parseResetLoadHistory(*parser) statement {
	return statement{run: func(ctx context.Context, s Scope) (string, error) {
		return "reset the load history: rsync and `icefs load` will insert every file again", s.LoadHistory.Reset(ctx)
	}}
}
