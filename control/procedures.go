package control

import (
	"maps"
	"slices"
	"strings"

	"icefs/tableformat/base/errkind"
)

func init() {
	registerRules(&syntaxRule{keywords: "call", isSparkAlias: true, parse: parseCall,
		usage: "call CATALOG.system.PROCEDURE(table => 'NAMESPACE.TABLE', NAME => VALUE, …)"})
}

// procedure is a Spark procedure that maps to a history or maintenance statement.
type procedure struct {
	name          string
	positional    []string // Spark's parameters, up to the first unsupported one
	named         []string // the supported parameters after that
	requiresOneOf []string
	// newStatement reports an invalid argument through the parser.
	newStatement func(*parser, procedureArguments) statement
}

// procedureArguments has the literal of each argument that was passed, by parameter name.
type procedureArguments map[string]string

func (a procedureArguments) has(name string) bool {
	_, isPassed := a[name]
	return isPassed
}

var procedures = map[string]procedure{}

func registerProcedures(added ...procedure) {
	for _, proc := range added {
		procedures[proc.name] = proc
	}
}

func parseCall(p *parser) statement {
	start := *p
	path := p.parseTableName()
	proc, isKnown := procedures[strings.ToLower(path[len(path)-1])]
	if !isKnown {
		*p = start
		p.failExpecting("one of the procedures " + joinWithOr(slices.Sorted(maps.Keys(procedures))))
		return statement{}
	}
	args := procedureArguments{}
	p.parseEnclosedList(func() { p.parseArgument(proc, args) })
	for _, required := range [][]string{{"table"}, proc.requiresOneOf} {
		if len(required) > 0 && !slices.ContainsFunc(required, args.has) {
			p.fail(errkind.Invalid.Errorf("%s needs the argument %s", proc.name, joinWithOr(required)))
		}
	}
	s := proc.newStatement(p, args)
	s.rule = &syntaxRule{keywords: proc.name}
	p.parseArgumentText(args, "table", func(inner *parser) { s.table = inner.parseTableName() })
	return s
}

func (p *parser) parseArgument(proc procedure, args procedureArguments) {
	name := ""
	if lookahead := *p; lookahead.parseName("") != "" && lookahead.acceptSymbol("=>") {
		name = strings.ToLower(p.parseName(""))
		p.acceptSymbol("=>")
	} else if len(args) < len(proc.positional) {
		name = proc.positional[len(args)]
	}
	if supported := slices.Concat(proc.positional, proc.named); !slices.Contains(supported, name) || args.has(name) {
		p.fail(errkind.Invalid.Errorf("this procedure takes only %s, each once", strings.Join(supported, ", ")))
		return
	}
	args[name] = p.parseLiteral()
}

// parseArgumentText applies parse to the entire text of an argument, if that was passed.
func (p *parser) parseArgumentText(args procedureArguments, name string, parse func(*parser)) {
	if !args.has(name) {
		return
	}
	inner := &parser{line: args[name]}
	if parse(inner); !inner.isAtEnd() {
		inner.failExpecting("the end of the argument " + name)
	}
	if inner.err != nil {
		p.fail(inner.err)
	}
}
