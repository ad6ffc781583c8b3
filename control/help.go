package control

import (
	"context"
	"strings"
)

func init() {
	registerRules(&syntaxRule{keywords: "help", scope: anyScope, usage: "help", parse: parseHelp})
}

func parseHelp(*parser) statement {
	return statement{run: func(_ context.Context, s Scope) (string, error) {
		return strings.Join(describeStatements(s), "\n"), nil
	}}
}

// describeStatements lists the statements that are valid in scope.
func describeStatements(scope Scope) []string {
	kind, lines := namespaceScope, []string{"statements, one per line:"}
	if scope.Table != nil {
		kind = tableScope
	}
	for _, rule := range syntaxRules {
		if (rule.scope == kind || rule.scope == anyScope) && !rule.isSparkAlias && scope.allowsRule(rule) {
			lines = append(lines, "  "+rule.usage)
		}
	}
	return append(lines, "FIELD is "+termSyntax+". Spark's syntax is also accepted.")
}
