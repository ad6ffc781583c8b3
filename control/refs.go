package control

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/apache/iceberg-go/table"

	"icefs/layout"
	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/evolve"
)

func init() {
	registerRules(&syntaxRule{keywords: "tag", usage: "tag NAME [at SNAPSHOT]", parse: newRefParser(table.TagRef, false, false)})
	for _, refType := range []table.RefType{table.TagRef, table.BranchRef} {
		noun, operands := string(refType), " NAME [at SNAPSHOT]"
		registerRules(
			&syntaxRule{keywords: "create " + noun, isSparkAlias: refType == table.TagRef, usage: "create " + noun + " [if not exists]" + operands,
				parse: newRefParser(refType, false, false)},
			&syntaxRule{keywords: "create or replace " + noun, isSparkAlias: refType == table.TagRef, usage: "create or replace " + noun + operands,
				parse: newRefParser(refType, true, false)},
			&syntaxRule{keywords: "replace " + noun, isSparkAlias: true, usage: "replace " + noun + operands, matches: isFollowedByRefName,
				parse: newRefParser(refType, true, true)},
			&syntaxRule{keywords: "drop " + noun, usage: "drop " + noun + " [if exists] NAME", matches: isFollowedByRefName,
				parse: func(p *parser) statement { return parseDropRef(p, refType) }},
		)
	}
	registerRules(&syntaxRule{keywords: "fast-forward", usage: "fast-forward BRANCH", parse: func(p *parser) statement {
		return newFastForwardStatement(table.MainBranch, p.parseText("the branch to publish", ""))
	}})
	registerProcedures(procedure{name: "fast_forward", positional: []string{"table", "branch", "to"}, requiresOneOf: []string{"to"},
		newStatement: func(p *parser, args procedureArguments) statement {
			if !args.has("branch") {
				p.fail(errkind.Invalid.Errorf("fast_forward needs the argument branch"))
			}
			p.checkRefName(args["branch"], table.BranchRef)
			return newFastForwardStatement(args["branch"], args["to"])
		}})
}

// isFollowedByRefName is false for `drop branch` and `replace tag with …`, which change the partition field of a column of that name.
func isFollowedByRefName(p parser) bool {
	return !p.isAtStatementEnd() && !p.acceptSymbol(".") && !p.peekKeywords("with")
}

func (p *parser) checkRefName(name string, refType table.RefType) {
	if strings.ContainsAny(name, "/@") || strings.ContainsFunc(name, unicode.IsControl) || !layout.IsRefName(name) {
		p.fail(errkind.Invalid.Errorf("%q cannot name a %s: TABLE@%[1]s would not be parsed as a %[2]s", truncateText(name, 60), refType))
	}
}

func newRefParser(refType table.RefType, mayExist, mustExist bool) func(*parser) statement {
	return func(p *parser) statement {
		ifNotExists := !mayExist && p.acceptKeywords("if not exists")
		definition := tableformat.RefDefinition{Name: p.parseText("a name for the "+string(refType), ""), MayExist: mayExist, MustExist: mustExist}
		p.checkRefName(definition.Name, refType)
		if p.acceptKeywords("at") || p.acceptKeywords("as of version") {
			if definition.Snapshot = p.parseText(snapshotDescription, ""); definition.Snapshot == "" {
				p.failExpecting(snapshotDescription)
			}
		}
		definition.Settings = p.parseRetention(refType)
		subject := fmt.Sprintf("%s %s", refType, evolve.QuoteName(definition.Name))
		return statement{run: func(ctx context.Context, s Scope) (string, error) {
			switch err := s.recordMove(ctx, definition.Name, s.Table.SetRef(ctx, definition)); {
			case ifNotExists && errors.Is(err, errkind.Exists):
				return err.Error(), nil
			case mayExist:
				return "set " + subject, err
			default:
				return "created " + subject, err
			}
		}}
	}
}

// parseRetention parses Spark's [RETAIN AGE] [WITH SNAPSHOT RETENTION [N SNAPSHOTS] [AGE]].
func (p *parser) parseRetention(refType table.RefType) table.SnapshotRef {
	parseAgeMs := func() *int64 {
		age := p.parseAge()
		if age == 0 {
			p.fail(errkind.Invalid.Errorf("the retention of a %s must be greater than 0", refType))
		}
		return new(age.Milliseconds())
	}
	settings := table.SnapshotRef{SnapshotRefType: refType}
	if p.acceptKeywords("retain") {
		settings.MaxRefAgeMs = parseAgeMs()
	}
	if refType != table.BranchRef || !p.acceptKeywords("with snapshot retention") {
		return settings
	}
	if lookahead := *p; lookahead.readWord() != "" && lookahead.peekKeywords("snapshots") {
		settings.MinSnapshotsToKeep = new(p.parseSnapshotCount())
		if p.expectKeywords("snapshots"); p.isAtStatementEnd() {
			return settings
		}
	}
	settings.MaxSnapshotAgeMs = parseAgeMs()
	return settings
}

func parseDropRef(p *parser, refType table.RefType) statement {
	ifExists := p.acceptKeywords("if exists")
	name := p.parseText("the name of a "+string(refType), "")
	subject := fmt.Sprintf("%s %s", refType, evolve.QuoteName(name))
	return statement{run: func(ctx context.Context, s Scope) (string, error) {
		err := s.Table.DropRef(ctx, name, refType)
		if ifExists && errors.Is(err, tableformat.ErrRefNotFound) {
			return "there is no " + subject, nil
		}
		return "dropped " + subject, err
	}}
}

func newFastForwardStatement(name, source string) statement {
	return statement{run: func(ctx context.Context, s Scope) (string, error) {
		snapshotID, err := s.Table.FastForward(ctx, name, source)
		quotedName, quotedSource := evolve.QuoteName(name), evolve.QuoteName(source)
		if notAncestor, ok := errors.AsType[*tableformat.NotAncestorError](err); ok {
			remedy := fmt.Sprintf("start again with `create or replace branch %s at %s`, and repeat the writes", quotedSource, quotedName)
			if notAncestor.HasExpired {
				remedy = fmt.Sprintf("if %s has had no commit since %s was created, `create or replace branch %[1]s at %[2]s` publishes it; otherwise %s",
					quotedName, quotedSource, remedy)
			}
			return "", fmt.Errorf("%w: %s", err, remedy)
		}
		if snapshotID == 0 {
			return fmt.Sprintf("%s is already at %s", quotedName, quotedSource), err
		}
		return fmt.Sprintf("fast-forwarded %s to %s, snapshot %d", quotedName, quotedSource, snapshotID), s.recordMove(ctx, name, err)
	}}
}
