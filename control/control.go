// Package control executes the statements that are written to .ctl.
//
// A line is parsed completely before it runs, and results in at most one commit. Statements that change
// a table's definition parse into edits for package evolve, so several can share a line. Every other
// statement parses into a function, and must be alone on its line.
//
// Each family of statements has one file, whose init registers its syntax rules: the leading keywords, the
// scope and the parser. Spark's syntax is the same rules after ALTER TABLE, or has rules of its own.
package control

import (
	"context"
	"strings"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/commit"
	"icefs/tableformat/evolve"
)

// MaxStatementBytes is the maximum length of a line.
const MaxStatementBytes = 1 << 20

// Scope is the directory whose .ctl is written.
type Scope struct {
	Warehouse *tableformat.Warehouse
	Namespace catalog.Name
	// Table and LoadHistory are those of one branch. They and GetBranchHistory are nil in a namespace.
	Table            *tableformat.Table
	LoadHistory      LoadHistory
	GetBranchHistory func(branchName string) LoadHistory
	// RenameTable renames Table, together with the state that the mount has for it.
	RenameTable func(ctx context.Context, newName catalog.Name) error
}

// LoadHistory is the record of the files that were loaded into a table.
type LoadHistory interface {
	// TruncateTable removes all rows and ends all records, in one commit.
	TruncateTable(context.Context) (commit.Result, error)
	// Checkpoint must succeed before snapshots expire.
	Checkpoint(context.Context) error
	// RecordMainHead follows a commit that has moved main to an existing snapshot.
	RecordMainHead(context.Context)
	Reset(context.Context) error
}

// Execute runs one line and, if it succeeds, returns a description of the result. That is "" for a blank line or a comment.
func Execute(ctx context.Context, scope Scope, line string) (message string, err error) {
	defer errkind.Recover(&err)
	statements, err := parseLine(line)
	if err != nil || len(statements) == 0 {
		return "", err
	}
	for _, s := range statements {
		if scope, err = scope.selectBranch(&s); err != nil {
			return "", err
		}
		if err := scope.checkStatement(s); err != nil {
			return "", err
		}
	}
	if statements[0].run == nil {
		return commitEdits(ctx, scope.Table, statements)
	}
	if message, err = statements[0].run(ctx, scope); err != nil {
		return "", err
	}
	return message, nil
}

// checkStatement rejects a statement that is for another directory.
func (s Scope) checkStatement(parsed statement) error {
	switch {
	case parsed.rule.scope == tableScope && s.Table == nil:
		return errkind.Invalid.Errorf("`%s` belongs in the .ctl of a table, and this is a namespace", parsed.rule.keywords)
	case parsed.rule.scope == namespaceScope && s.Table != nil:
		return errkind.Invalid.Errorf("`%s` belongs in the .ctl of a namespace, and this is a table", parsed.rule.keywords)
	case !s.allowsRule(parsed.rule):
		return errkind.Invalid.Errorf("`%s` applies to the whole table, not to branch %s: write it to %s/.ctl, with no branch in the table's name",
			parsed.rule.keywords, evolve.QuoteName(s.Table.BranchName()), s.Table.Name().Base())
	case parsed.table == nil:
		return nil
	}
	return s.checkTableName(parsed.table)
}

func (s Scope) checkTableName(path evolve.Path) error {
	namespace, name := path[:len(path)-1], path[len(path)-1]
	if s.Table != nil {
		scopeTable := s.Table.Name()
		if name != scopeTable.Base() || !matchesNamespace(namespace, scopeTable.Parent()) {
			return errkind.Invalid.Errorf("the statement names table %s, but this is the .ctl of %s", path, evolve.Path(scopeTable))
		}
	} else if !matchesNamespace(namespace, s.Namespace) {
		return errkind.Invalid.Errorf("the statement names table %s, but this is the .ctl of namespace %s", path, evolve.Path(s.Namespace))
	}
	return nil
}

// matchesNamespace reports whether the qualifier of a table name is empty or refers to namespace.
// It ignores a leading catalog name, which is Spark's and unknown to a mount.
func matchesNamespace(qualifier evolve.Path, namespace catalog.Name) bool {
	if len(qualifier) == len(namespace)+1 {
		qualifier = qualifier[1:]
	}
	return len(qualifier) == 0 || qualifier.String() == evolve.Path(namespace).String()
}

// commitEdits applies the edits of all statements in one commit.
func commitEdits(ctx context.Context, target *tableformat.Table, statements []statement) (string, error) {
	var edits []evolve.Edit
	var summaries []string
	for _, s := range statements {
		edits = append(edits, s.edits...)
		summaries = append(summaries, s.summary)
	}
	var before table.Metadata
	hasChanges := false
	err := target.AlterMetadata(ctx, func(state *tableformat.State) ([]table.Requirement, []table.Update, error) {
		requirements, updates, err := evolve.Plan(state.Metadata, bindNullChecks(ctx, state, edits))
		before, hasChanges = state.Metadata, len(updates) > 0
		return requirements, updates, err
	})
	if err != nil {
		return "", err
	}
	if !hasChanges {
		return "nothing to change", nil
	}
	if after := target.State().Metadata; after.DefaultPartitionSpec() != before.DefaultPartitionSpec() {
		summaries = append(summaries, "now "+describeSpec(after.PartitionSpec(), after.CurrentSchema()))
	}
	return strings.Join(summaries, "; "), nil
}
