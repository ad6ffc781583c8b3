package control

import (
	"context"

	"icefs/tableformat/catalog"
	"icefs/tableformat/evolve"
)

func init() {
	registerRules(&syntaxRule{keywords: "rename to", usage: "rename to [NAMESPACE.]NAME", parse: parseRenameTable})
}

func parseRenameTable(p *parser) statement {
	path := p.parseTableName()
	return statement{run: func(ctx context.Context, s Scope) (string, error) {
		namespace, err := s.resolveNamespace(ctx, path[:len(path)-1])
		if err != nil {
			return "", err
		}
		newName := namespace.Child(path[len(path)-1])
		return "renamed table " + evolve.Path(s.Table.Name()).String() + " to " + evolve.Path(newName).String(), s.RenameTable(ctx, newName)
	}}
}

// resolveNamespace returns the namespace that qualifies a table name. Unless all of qualifier is a namespace, its first
// name may be that of Spark's catalog.
func (s Scope) resolveNamespace(ctx context.Context, qualifier evolve.Path) (catalog.Name, error) {
	namespace := catalog.Name(qualifier)
	switch len(namespace) {
	case 0:
		return s.Namespace, nil
	case 1:
		return namespace, nil
	}
	if exists, err := s.Warehouse.Catalog().HasNamespace(ctx, namespace); exists || err != nil {
		return namespace, err
	}
	return namespace[1:], nil
}
