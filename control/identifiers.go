package control

import (
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/evolve"
)

func init() {
	registerRules(
		&syntaxRule{keywords: "set identifier fields", usage: "set identifier fields COLUMN[, COLUMN …]", parse: parseSetIdentifierFields},
		&syntaxRule{keywords: "drop identifier fields", usage: "drop identifier fields COLUMN[, COLUMN …]", parse: parseDropIdentifierFields},
	)
}

func parseSetIdentifierFields(p *parser) statement {
	columns := p.parseColumnList()
	return newEditStatement(evolve.SetIdentifierFields{Columns: columns}, "set identifier fields "+evolve.FormatList(columns))
}

func parseDropIdentifierFields(p *parser) statement {
	columns := p.parseColumnList()
	return newEditStatement(evolve.DropIdentifierFields{Columns: columns}, "dropped identifier fields "+evolve.FormatList(columns))
}

func (p *parser) parseColumnList() (columns []evolve.Path) {
	p.parseOptionallyEnclosedList(func() { columns = append(columns, p.parsePath("a column name")) })
	return columns
}

// setPrimaryKey records the one primary key of `create table`.
func (p *parser) setPrimaryKey(definition *tableDefinition, columns []evolve.Path) {
	if definition.identifierFields != nil {
		p.fail(errkind.Invalid.Errorf("a table has one primary key: write `primary key (a, b)` for a key of several columns"))
	}
	definition.identifierFields = columns
	p.acceptKeywords("not enforced") // Flink requires it.
}
