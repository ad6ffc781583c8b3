package control

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/commit"
	"icefs/tableformat/format/text"
	"icefs/tableformat/maintenance"
	"icefs/tableformat/rewrite"
)

const (
	day = 24 * time.Hour
	// defaultOrphanAge gives other writers time to commit the files that they have written.
	defaultOrphanAge = 3 * day
)

func init() {
	registerRules(
		&syntaxRule{keywords: "compact", usage: "compact [KEY=VALUE[/KEY=VALUE…]]", parse: parseCompact},
		&syntaxRule{keywords: "compact where", usage: "compact where PREDICATE", parse: parseCompactWhere, matches: isAfterWholeWord},
		&syntaxRule{keywords: "expire", usage: "expire older than 7d [keep N]", parse: parseExpire},
		&syntaxRule{keywords: "remove orphans", usage: "remove orphans [older than 3d]", parse: parseRemoveOrphans},
	)
	registerProcedures(
		procedure{name: "rewrite_data_files", positional: []string{"table", "strategy"}, named: []string{"where"}, newStatement: newCompactCall},
		procedure{name: "expire_snapshots", positional: []string{"table", "older_than", "retain_last"}, requiresOneOf: []string{"older_than"},
			newStatement: newExpireCall},
		procedure{name: "remove_orphan_files", positional: []string{"table", "older_than"}, newStatement: newRemoveOrphansCall},
	)
}

// newCompactCall sorts with either strategy if the table has a sort order.
func newCompactCall(p *parser, args procedureArguments) statement {
	s := newCompactStatement(bindAllRows)
	p.parseArgumentText(args, "where", func(inner *parser) { s = newCompactWhereStatement(inner.parseSparkPredicate()) })
	switch strategy, compact := strings.ToLower(args["strategy"]), s.run; {
	case strategy == "sort":
		s.run = func(ctx context.Context, scope Scope) (string, error) {
			state, err := scope.Table.Refresh(ctx)
			if err != nil {
				return "", err
			}
			if state.Metadata.SortOrder().IsUnsorted() {
				return "", errkind.Invalid.Errorf("the strategy sort needs a sort order: run `write ordered by COLUMN` first")
			}
			return compact(ctx, scope)
		}
	case args.has("strategy") && strategy != "binpack":
		p.fail(errkind.Invalid.Errorf("strategy must be 'binpack' or 'sort', not %q", truncateText(strategy, 30)))
	}
	return s
}

func newExpireCall(p *parser, args procedureArguments) statement {
	keepCount := 0
	p.parseArgumentText(args, "retain_last", func(inner *parser) { keepCount = inner.parseSnapshotCount() })
	return newExpireStatement(p.parseOlderThan(args), keepCount)
}

func newRemoveOrphansCall(p *parser, args procedureArguments) statement {
	if !args.has("older_than") {
		return newRemoveOrphansStatement(defaultOrphanAge)
	}
	return newRemoveOrphansStatement(p.parseOlderThan(args))
}

// parseOlderThan returns the age of the instant in the argument older_than.
func (p *parser) parseOlderThan(args procedureArguments) time.Duration {
	instant, err := text.Parse(iceberg.TimestampTzType{}, args["older_than"])
	if err != nil {
		p.fail(errkind.Invalid.Errorf("older_than: %w", err))
	}
	return max(0, time.Since(time.UnixMicro(instant.Int())))
}

func parseCompact(p *parser) statement {
	if p.isAtStatementEnd() {
		return newCompactStatement(bindAllRows)
	}
	return newCompactStatement(p.parsePartitionPath())
}

func newCompactStatement(bindFilter filterBinder) statement {
	return statement{run: func(ctx context.Context, s Scope) (string, error) {
		filter, err := bindFilter(ctx, s)
		if err != nil {
			return "", err
		}
		return describeCompaction(rewrite.Compact(ctx, s.Table, filter))
	}}
}

func parseCompactWhere(p *parser) statement { return newCompactWhereStatement(p.parsePredicate()) }

func newCompactWhereStatement(bindPredicate predicateBinder) statement {
	return statement{run: func(ctx context.Context, s Scope) (string, error) {
		where, err := s.bindPredicate(ctx, bindPredicate)
		if err != nil {
			return "", err
		}
		return describeCompaction(rewrite.CompactWhere(ctx, s.Table, where))
	}}
}

func describeCompaction(result commit.Result, err error) (string, error) {
	if err != nil || result.SnapshotID == 0 {
		return "nothing to compact", err
	}
	return fmt.Sprintf("compacted %s into %s in snapshot %d",
		formatFileCount(result.RemovedFileCount), formatFileCount(result.AddedFileCount), result.SnapshotID), nil
}

func parseExpire(p *parser) statement {
	p.expectKeywords("older than")
	age, keepCount := p.parseAge(), 0
	if p.acceptKeywords("keep") {
		keepCount = p.parseSnapshotCount()
	}
	return newExpireStatement(age, keepCount)
}

func (p *parser) parseSnapshotCount() int {
	return p.parseInt("a number of snapshots", 1, math.MaxInt32)
}

// newExpireStatement uses the table's own setting if keepCount is 0.
func newExpireStatement(age time.Duration, keepCount int) statement {
	return statement{run: func(ctx context.Context, s Scope) (string, error) {
		if err := s.LoadHistory.Checkpoint(ctx); err != nil {
			return "", fmt.Errorf("no snapshot was expired: %w", err)
		}
		result, err := maintenance.ExpireSnapshots(ctx, s.Table, age, keepCount)
		return result.String(), err
	}}
}

func parseRemoveOrphans(p *parser) statement {
	if p.acceptKeywords("older than") {
		return newRemoveOrphansStatement(p.parseAge())
	}
	return newRemoveOrphansStatement(defaultOrphanAge)
}

func newRemoveOrphansStatement(age time.Duration) statement {
	return statement{run: func(ctx context.Context, s Scope) (string, error) {
		result, err := maintenance.RemoveOrphans(ctx, s.Table, age)
		return result.String(), err
	}}
}

var ageUnits = map[string]time.Duration{
	"s": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": day, "day": day, "days": day,
	"w": 7 * day, "week": 7 * day, "weeks": 7 * day,
}

// parseAge parses an integer and its unit, which is optional for zero. It rejects M, because
// interpreting months as minutes would destroy data.
func (p *parser) parseAge() time.Duration {
	lookahead := *p
	lookahead.skipSpace()
	n, err := strconv.ParseInt(lookahead.readUntil(func(r rune) bool { return r < '0' || r > '9' }), 10, 64)
	afterNumber := lookahead
	name := lookahead.readWord()
	unit, isKnown := ageUnits[strings.ToLower(name)]
	if !isKnown && n == 0 {
		lookahead, unit, isKnown = afterNumber, time.Second, true
	}
	if err != nil || !isKnown || name == "M" || n > int64(math.MaxInt64/unit) {
		p.failExpecting("an age in seconds, minutes, hours, days or weeks, such as 90s, 30m, 12h, 7d or 2w")
		return 0
	}
	*p = lookahead
	return time.Duration(n) * unit
}
