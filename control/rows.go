package control

import (
	"context"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize/english"

	"icefs/layout"
	"icefs/tableformat/commit"
	"icefs/tableformat/partition"
	"icefs/tableformat/predicate"
	"icefs/tableformat/rewrite"
)

func init() {
	registerRules(
		&syntaxRule{keywords: "delete", usage: "delete KEY=VALUE[/KEY=VALUE…]", parse: parseDelete},
		&syntaxRule{keywords: "delete where", usage: "delete where PREDICATE", parse: parseDeleteWhere, matches: isAfterWholeWord},
		&syntaxRule{keywords: "delete from", isSparkAlias: true, usage: "delete from TABLE [where PREDICATE]",
			parse: parseDeleteFrom, matches: isAfterWholeWord},
		&syntaxRule{keywords: "truncate", usage: "truncate", parse: parseTruncate},
	)
}

// isAfterWholeWord is false if the preceding keyword starts a path, as in "delete where=a" or "delete from-id=1".
func isAfterWholeWord(p parser) bool {
	next, size := utf8.DecodeRuneInString(p.line[p.pos:])
	return size == 0 || unicode.IsSpace(next) || next == '(' || next == '`'
}

// filterBinder resolves a statement's row filter against the table's current state.
type filterBinder func(context.Context, Scope) (partition.Filter, error)

func bindAllRows(context.Context, Scope) (partition.Filter, error) { return nil, nil }

func parseDelete(p *parser) statement { return newDeleteStatement(p.parsePartitionPath()) }

func parseTruncate(p *parser) statement {
	s := statement{run: func(ctx context.Context, s Scope) (string, error) {
		return describeDeletion(s.LoadHistory.TruncateTable(ctx))
	}}
	if p.acceptKeywords("table") {
		s.table = p.parseTableName()
	}
	return s
}

func parseDeleteFrom(p *parser) statement {
	name, s := p.parseTableName(), newDeleteStatement(bindAllRows)
	if p.acceptKeywords("where") {
		s = newDeleteWhereStatement(p.parseSparkPredicate())
	}
	s.table = name
	return s
}

func parseDeleteWhere(p *parser) statement { return newDeleteWhereStatement(p.parsePredicate()) }

// bindPredicate uses the table's current columns.
func (s Scope) bindPredicate(ctx context.Context, bind predicateBinder) (predicate.Predicate, error) {
	state, err := s.Table.Refresh(ctx)
	if err != nil {
		return predicate.Predicate{}, err
	}
	return bind(state.Metadata)
}

func newDeleteWhereStatement(bindPredicate predicateBinder) statement {
	return statement{run: func(ctx context.Context, s Scope) (string, error) {
		where, err := s.bindPredicate(ctx, bindPredicate)
		if err != nil {
			return "", err
		}
		return describeDeletion(rewrite.DeleteWhere(ctx, s.Table, where))
	}}
}

func newDeleteStatement(bindFilter filterBinder) statement {
	return statement{run: func(ctx context.Context, s Scope) (string, error) {
		filter, err := bindFilter(ctx, s)
		if err != nil {
			return "", err
		}
		return describeDeletion(rewrite.DeleteRows(ctx, s.Table, filter, commit.SnapshotOptions{}))
	}}
}

func describeDeletion(result commit.Result, err error) (string, error) {
	if err != nil || !result.HasRemovals() {
		return "no rows to delete", err
	}
	return fmt.Sprintf("deleted rows from %s in snapshot %d; removed %s",
		formatFileCount(result.RemovedFileCount+result.AddedDeleteFileCount), result.SnapshotID, DescribeRemovedRows(result)), nil
}

// DescribeRemovedRows returns a phrase such as "2 rows".
func DescribeRemovedRows(result commit.Result) string {
	count := english.Plural(int(result.RemovedRowCount), "row", "")
	if result.IsRemovedRowCountUpperBound {
		return "at most " + count
	}
	return count
}

func formatFileCount(n int64) string { return english.Plural(int(n), "file", "") }

// parsePartitionPath parses a path of key=value directories.
func (p *parser) parsePartitionPath() filterBinder {
	const description = "a path such as loc=beijing/ts_year=2021"
	start := *p
	path := p.parseText(description, "")
	// An unset shell variable, as in "delete $dir/", must not mean the whole table.
	if p.err == nil && !strings.Contains(path, "=") {
		*p = start
		p.failExpecting(description)
	}
	return func(ctx context.Context, s Scope) (partition.Filter, error) {
		state, err := s.Table.Refresh(ctx)
		if err != nil {
			return nil, err
		}
		return layout.ParseFilter(ctx, state, strings.TrimPrefix(path, "./"))
	}
}

// parseLiteral parses a string, a typed string, a number or a boolean. It rejects a bare word, which is a column in Spark.
func (p *parser) parseLiteral() string {
	const description = "a number, true, false or a value in quotes"
	if p.acceptKeywords("date") || p.acceptKeywords("timestamp") || p.acceptKeywords("timestamp_ntz") || p.peekString() {
		return p.parseString("a value")
	}
	isBoolean := p.peekKeywords("true") || p.peekKeywords("false")
	if rest := p.skipSpace(); rest == "" || !isBoolean && !strings.ContainsRune("+-.0123456789", rune(rest[0])) {
		p.failExpecting(description)
	}
	return p.parseText(description, ",)")
}
