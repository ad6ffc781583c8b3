package ingest

import (
	"context"
	"os"
	"strings"

	"github.com/apache/iceberg-go"

	"icefs/tableformat"
	"icefs/tableformat/evolve"
	"icefs/tableformat/input"
)

// schemaMerge is the change of schema that the files of a commit need. It is zero if they need none.
type schemaMerge struct {
	change *tableformat.SchemaChange
	// summaries has a phrase for each column.
	summaries []string
}

func hasMergeSchemaProperty(state *tableformat.State) bool {
	return strings.EqualFold(state.Metadata.Properties()[tableformat.MergeSchemaProperty], "true")
}

// planSchemaMerge reads files, which do not fit the table, and returns the change that they need.
func planSchemaMerge(ctx context.Context, table *tableformat.Table, files []*InputFile, commitName string) (merge schemaMerge, err error) {
	state, err := table.RefreshForWrite(ctx)
	if err != nil {
		return merge, err
	}
	var sources []input.Source
	for _, f := range files {
		resolved, err := f.Target.resolveTable(ctx)
		if err != nil {
			return merge, f.addPathToError(commitName, err)
		}
		source := f.newInferenceSource(commitName)
		source.Filter, source.Previous = resolved.Dir.Filter(), f.earlier.previous
		sources = append(sources, source)
	}
	m := state.Metadata
	changes, err := input.InferChanges(ctx, m.CurrentSchema(), sources, tableformat.OverrideProperties(m.Properties(), files[0].Settings))
	if err != nil {
		return merge, err
	}
	var edits []evolve.Edit
	for _, change := range changes {
		path, typeName := evolve.Path(change.Path), evolve.FormatType(change.Type)
		if last := len(path) - 1; change.IsNew {
			edits = append(edits, evolve.AddColumn{Parent: path[:last], Field: iceberg.NestedField{Name: path[last], Type: change.Type}})
			merge.summaries = append(merge.summaries, "added column "+path.String()+" "+typeName)
		} else {
			edits = append(edits, evolve.PromoteColumn{Column: path, To: change.Type})
			merge.summaries = append(merge.summaries, "widened "+path.String()+" to "+typeName)
		}
	}
	merge.change, err = tableformat.PlanSchemaChange(state, edits)
	return merge, err
}

func (f *InputFile) newInferenceSource(commitName string) input.Source {
	return input.Source{Format: f.Format, WithContent: func(use func(*os.File) error) error {
		if err := f.WithContent(use); err != nil {
			return f.addPathToError(commitName, err)
		}
		return nil
	}}
}
