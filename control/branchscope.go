package control

import (
	"slices"
	"strings"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/evolve"
)

// branchStatements are the first keywords, or the procedures, of the statements that change nothing but their branch.
var branchStatements = []string{
	"delete", "truncate", "compact", "rollback", "help",
	"rewrite_data_files", "rollback_to_snapshot", "rollback_to_timestamp", "set_current_snapshot",
}

func (s Scope) isBranch() bool { return s.Table != nil && s.Table.BranchName() != table.MainBranch }

// allowsRule is false in a branch for a statement that would also change main.
func (s Scope) allowsRule(rule *syntaxRule) bool {
	first, _, _ := strings.Cut(rule.keywords, " ")
	return !s.isBranch() || slices.Contains(branchStatements, first)
}

// selectBranch returns the scope of a statement, whose table may be Spark's TABLE.branch_NAME. It removes that suffix.
func (s Scope) selectBranch(parsed *statement) (Scope, error) {
	last := len(parsed.table) - 1
	if s.Table == nil || last < 1 || s.checkTableName(parsed.table) == nil {
		return s, nil
	}
	name, hasPrefix := strings.CutPrefix(parsed.table[last], "branch_")
	switch {
	case !hasPrefix || name == "":
		return s, nil
	case s.isBranch() && name != s.Table.BranchName():
		return s, errkind.Invalid.Errorf("the statement names branch %s, but this is the .ctl of branch %s",
			evolve.QuoteName(name), evolve.QuoteName(s.Table.BranchName()))
	}
	parsed.table, s.Table = parsed.table[:last], s.Table.GetBranch(name)
	s.LoadHistory = s.GetBranchHistory(name)
	return s, nil
}
