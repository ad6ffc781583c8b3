package control

import (
	"context"
	"slices"

	"icefs/tableformat"
	"icefs/tableformat/evolve"
)

func init() {
	const add, drop = "add column NAME TYPE [comment 'TEXT'] [first | after NAME]", "drop column [if exists] NAME"
	const alter = "alter column NAME {type TYPE | set not null | drop not null | comment 'TEXT' | first | after NAME}"
	registerRules(
		&syntaxRule{keywords: "add column", usage: add, parse: parseAddColumns},
		&syntaxRule{keywords: "add columns", isSparkAlias: true, usage: add, parse: parseAddColumns},
		&syntaxRule{keywords: "drop column", usage: drop, parse: parseDropColumns},
		&syntaxRule{keywords: "drop columns", isSparkAlias: true, usage: drop, parse: parseDropColumns},
		&syntaxRule{keywords: "rename column", usage: "rename column NAME to NAME", parse: parseRenameColumn},
		&syntaxRule{keywords: "alter column", usage: alter, parse: parseAlterColumn},
		&syntaxRule{keywords: "change column", isSparkAlias: true, usage: alter, parse: parseAlterColumn},
	)
}

func parseAddColumns(p *parser) statement {
	return p.parseEditList("added column", func() (evolve.Edit, string) {
		path := p.parsePath("a column name")
		last := len(path) - 1
		return evolve.AddColumn{Parent: path[:last], Field: p.parseFieldAfterName(path[last], 0), Position: p.parsePosition()}, path.String()
	})
}

func parseDropColumns(p *parser) statement {
	ifExists := p.acceptKeywords("if exists")
	return p.parseEditList("dropped column", func() (evolve.Edit, string) {
		path := p.parsePath("a column name")
		return evolve.DropColumn{Column: path, IfExists: ifExists}, path.String()
	})
}

func parseRenameColumn(p *parser) statement {
	path := p.parsePath("a column name")
	p.expectKeywords("to")
	to := p.parseName("the new name")
	return newEditStatement(evolve.RenameColumn{Column: path, To: to}, "renamed column "+path.String()+" to "+evolve.QuoteName(to))
}

func parseAlterColumn(p *parser) statement {
	return p.parseEditList("altered column", func() (evolve.Edit, string) {
		path := p.parsePath("a column name")
		return p.parseColumnChange(path), path.String()
	})
}

func (p *parser) parseColumnChange(column evolve.Path) evolve.Edit {
	switch {
	case p.acceptKeywords("type"):
		return evolve.PromoteColumn{Column: column, To: p.parseType(0)}
	case p.acceptKeywords("set not null"):
		return evolve.ForbidNulls{Column: column}
	case p.acceptKeywords("drop not null"):
		return evolve.AllowNulls{Column: column}
	case p.acceptKeywords("comment"):
		return evolve.CommentColumn{Column: column, Comment: p.parseString("a comment")}
	}
	position := p.parsePosition()
	if position == (evolve.Position{}) {
		p.failExpecting("a change to the column")
	}
	return evolve.MoveColumn{Column: column, Position: position}
}

func (p *parser) parsePosition() evolve.Position {
	if p.acceptKeywords("after") {
		return evolve.Position{After: p.parseName("a column name")}
	}
	return evolve.Position{First: p.acceptKeywords("first")}
}

// bindNullChecks returns edits with the null counts of state as the proof for each `set not null`.
func bindNullChecks(ctx context.Context, state *tableformat.State, edits []evolve.Edit) []evolve.Edit {
	edits = slices.Clone(edits)
	for i, edit := range edits {
		if forbid, isForbid := edit.(evolve.ForbidNulls); isForbid {
			forbid.CheckNoNulls = func(fieldID int) error { return tableformat.CheckNoNulls(ctx, state, fieldID) }
			edits[i] = forbid
		}
	}
	return edits
}
