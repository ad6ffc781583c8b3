package control

import (
	"cmp"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/evolve"
)

// distributionModeProperty tells Spark and Flink how to shuffle the rows of a write.
const distributionModeProperty = "write.distribution-mode"

func init() {
	registerRules(&syntaxRule{keywords: "write", parse: parseWrite,
		usage: "write {ordered by FIELD [asc | desc] [nulls first | nulls last], … | unordered}"})
}

// parseWrite parses an ordering clause, a distribution clause, or both in either order. Like Spark, it makes the
// table unsorted if there is no ordering clause.
func parseWrite(p *parser) statement {
	const distributionClause = "distributed by partition"
	var order evolve.SetSortOrder
	var mode string
	isDistributed := p.acceptKeywords(distributionClause)
	switch {
	case p.acceptKeywords("ordered by"):
		order.Terms, mode = p.parseSortTerms(), "range"
	case p.acceptKeywords("locally ordered by"):
		order.Terms = p.parseSortTerms()
	case p.acceptKeywords("unordered"):
		mode = "none"
	case !isDistributed:
		p.failExpecting("`ordered by`, `locally ordered by`, `unordered` or `" + distributionClause + "`")
	}
	if isDistributed || p.acceptKeywords(distributionClause) {
		mode = "hash"
	}
	s := newEditStatement(order, "set the sort order to "+cmp.Or(evolve.FormatList(order.Terms), "unsorted"))
	if mode != "" {
		s.edits = append(s.edits, evolve.SetProperty{Key: distributionModeProperty, Value: mode})
	}
	return s
}

func (p *parser) parseSortTerms() (terms []evolve.SortTerm) {
	p.parseOptionallyEnclosedList(func() {
		term := evolve.SortTerm{Term: p.parseTerm(), Direction: table.SortASC}
		if !p.acceptKeywords("asc") && p.acceptKeywords("desc") {
			term.Direction = table.SortDESC
		}
		switch {
		case p.acceptKeywords("nulls first"):
			term.NullOrder = table.NullsFirst
		case p.acceptKeywords("nulls last"):
			term.NullOrder = table.NullsLast
		default:
			term.NullOrder = evolve.GetDefaultNullOrder(term.Direction)
		}
		terms = append(terms, term)
	})
	return terms
}
