package control

import (
	"context"
	"errors"
	"strings"
	"unicode"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/evolve"
	"icefs/tableformat/maintenance"
	"icefs/tableformat/metadata"
)

func init() {
	registerRules(
		&syntaxRule{keywords: "create table", scope: namespaceScope, parse: parseCreateTable,
			usage: "create table [if not exists] NAME (COLUMN TYPE [not null], … [, primary key (COLUMN, …)]) " +
				"[partitioned by (FIELD, …)] [tblproperties ('KEY'='VALUE', …)]"},
		&syntaxRule{keywords: "drop table", scope: namespaceScope, usage: "drop table [if exists] NAME [purge]", parse: parseDropTable},
		&syntaxRule{keywords: "alter table", isSparkAlias: true, parse: parseAlterTable},
	)
}

// parseAlterTable parses the statement that follows Spark's ALTER TABLE NAME.
func parseAlterTable(p *parser) statement {
	name := p.parseTableName()
	if p.peekKeywords("alter table") {
		p.failExpecting("a change to the table")
	}
	s := p.parseStatement()
	if s.table != nil {
		p.fail(errkind.Invalid.Errorf("`%s` cannot follow `alter table`", s.rule.keywords))
	}
	s.table = name
	return s
}

// parseTableName accepts hyphens without backquotes, because they are common in directory names.
func (p *parser) parseTableName() evolve.Path {
	var name evolve.Path
	for more := true; more; more = p.acceptSymbol(".") {
		part := p.parseName("a table name")
		name = append(name, part+p.readUntil(func(r rune) bool {
			return !strings.ContainsRune("-_", r) && !unicode.In(r, unicode.Letter, unicode.Digit)
		}))
	}
	if err := CheckTableName(name[len(name)-1]); err != nil {
		p.fail(err)
	}
	return name
}

// CheckTableName rejects a name that the mount could not show as a table's directory.
func CheckTableName(name string) error {
	if strings.HasPrefix(name, ".") || strings.ContainsAny(name, "/@=") || strings.ContainsFunc(name, unicode.IsControl) || len(name) > 255 {
		return errkind.Invalid.Errorf("%q cannot name a table: a name has at most 255 bytes, no / @ = or control character, and no leading dot",
			truncateText(name, 60))
	}
	return nil
}

func (s Scope) resolveTableName(table evolve.Path) catalog.Name {
	return s.Namespace.Child(table[len(table)-1])
}

type tableDefinition struct {
	columns          []iceberg.NestedField
	partitions       []evolve.AddField
	identifierFields []evolve.Path
	sortTerms        []evolve.SortTerm
	properties       iceberg.Properties
}

func (d tableDefinition) bindToFieldIDs() (bound metadata.TableDefinition, err error) {
	bound.Properties = d.properties
	if bound.Schema, bound.Spec, err = evolve.Define(d.columns, d.partitions, d.properties); err != nil {
		return bound, err
	}
	if bound.Schema, err = evolve.DefineIdentifierFields(bound.Schema, d.identifierFields); err != nil {
		return bound, err
	}
	bound.SortFields, err = evolve.DefineSortOrder(bound.Schema, d.sortTerms)
	return bound, err
}

func parseCreateTable(p *parser) statement {
	ifNotExists := p.acceptKeywords("if not exists")
	name := p.parseTableName()
	definition := tableDefinition{properties: iceberg.Properties{}}
	p.parseEnclosedList(func() { p.parseTableElement(&definition) })
	for !p.isAtStatementEnd() {
		p.parseTableClause(&definition)
	}
	p.parseDefinitionProperties(&definition)
	return statement{table: name, run: func(ctx context.Context, s Scope) (string, error) {
		bound, err := definition.bindToFieldIDs()
		if err != nil {
			return "", err
		}
		fullName := s.resolveTableName(name)
		_, err = s.Warehouse.CreateTable(ctx, fullName, bound)
		if ifNotExists && errors.Is(err, errkind.Exists) {
			return "table " + evolve.Path(fullName).String() + " already exists", nil
		}
		return "created table " + evolve.Path(fullName).String() + describeIgnoredProperties(definition.properties), err
	}}
}

// parseTableElement parses a column or the primary key.
func (p *parser) parseTableElement(definition *tableDefinition) {
	if p.acceptKeywords("primary key") {
		p.setPrimaryKey(definition, p.parseColumnList())
		return
	}
	column := p.parseField(0)
	if p.acceptKeywords("primary key") {
		p.setPrimaryKey(definition, []evolve.Path{{column.Name}})
		p.parseFieldOptions(&column)
	}
	definition.columns = append(definition.columns, column)
}

// parseDefinitionProperties replaces the properties in which Spark's SHOW CREATE TABLE and schema.sql give the
// identifier fields and the sort order.
func (p *parser) parseDefinitionProperties(definition *tableDefinition) {
	p.parseArgumentText(procedureArguments(definition.properties), evolve.IdentifierFieldsProperty, func(inner *parser) {
		inner.expectSymbol("[")
		inner.setPrimaryKey(definition, inner.parseColumnList())
		inner.expectListEnd("]")
	})
	p.parseArgumentText(procedureArguments(definition.properties), evolve.SortOrderProperty, func(inner *parser) { definition.sortTerms = inner.parseSortTerms() })
	delete(definition.properties, evolve.IdentifierFieldsProperty)
	delete(definition.properties, evolve.SortOrderProperty)
}

func (p *parser) parseTableClause(definition *tableDefinition) {
	switch {
	case p.acceptKeywords("using"):
		p.expectKeywords("iceberg")
	case p.acceptKeywords("partitioned by"):
		p.parseEnclosedList(func() { p.parsePartitionClause(definition) })
	case p.acceptKeywords("comment"):
		definition.properties["comment"] = p.parseString("a comment")
	case p.acceptKeywords("tblproperties"):
		p.parseEnclosedList(func() {
			key, value := p.parseProperty(true)
			definition.properties[key] = value
		})
	case p.peekKeywords("location"):
		p.fail(errkind.Unsupported.Errorf("`location` is not supported: the catalog chooses a table's location"))
	default:
		p.failExpecting("`partitioned by`, `tblproperties`, `comment` or `using iceberg`")
	}
}

// parsePartitionClause parses a partition field or, as in Hive, the definition of a partition column.
func (p *parser) parsePartitionClause(definition *tableDefinition) {
	add := evolve.AddField{Term: p.parseTerm(), Name: p.parseFieldAlias()}
	_, isIdentity := add.Term.Transform.(iceberg.IdentityTransform)
	if lookahead := *p; isIdentity && len(add.Term.Column) == 1 && lookahead.readWord() != "" {
		definition.columns = append(definition.columns, p.parseFieldAfterName(add.Term.Column[0], 0))
	}
	definition.partitions = append(definition.partitions, add)
}

func parseDropTable(p *parser) statement {
	ifExists := p.acceptKeywords("if exists")
	name := p.parseTableName()
	purge := p.acceptKeywords("purge")
	return statement{table: name, run: func(ctx context.Context, s Scope) (string, error) {
		fullName := s.resolveTableName(name)
		switch err := maintenance.DropTable(ctx, s.Warehouse, fullName, purge); {
		case ifExists && errors.Is(err, errkind.NotFound):
			return "there is no table " + evolve.Path(fullName).String(), nil
		case err != nil:
			return "", err
		case purge:
			return "dropped table " + evolve.Path(fullName).String() + " and deleted its files", nil
		}
		return "dropped table " + evolve.Path(fullName).String() + "; its files remain", nil
	}}
}
