package loader

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize/english"

	"icefs/fusefs/ingest"
	"icefs/tableformat/evolve"
)

// formatResult returns the lines for standard output. result has no Message if the load has failed.
func formatResult(request Request, files []*ingest.InputFile, result ingest.Result) string {
	var output strings.Builder
	preview, invalidCount := result.Preview, ingest.CountRejectedRows(files)
	if request.IsDryRun && preview.Schema != nil {
		fmt.Fprintln(&output, "columns:")
		for _, field := range preview.Schema.Fields() {
			fmt.Fprintf(&output, "  %s %s", evolve.QuoteName(field.Name), evolve.FormatType(field.Type))
			if field.Required {
				output.WriteString(" not null")
			}
			output.WriteByte('\n')
		}
		if terms := listPartitionTerms(preview); len(terms) > 0 {
			fmt.Fprintln(&output, "partitioned by", strings.Join(terms, ", "))
		}
		fmt.Fprintf(&output, "%s, %d invalid\n", english.Plural(int(preview.ValidRowCount), "valid row", ""), invalidCount)
		for _, description := range ingest.DescribeRejectedRows(files) {
			fmt.Fprintln(&output, " ", description)
		}
		if invalidCount > ingest.MaxDescribedRows {
			fmt.Fprintf(&output, "  and %d more\n", invalidCount-ingest.MaxDescribedRows)
		}
	}
	if result.Message == "" {
		return output.String()
	}
	createVerb, rejectVerb := "created", "rejected"
	if request.IsDryRun {
		createVerb, rejectVerb = "would create", "would reject"
	}
	if output.WriteString(result.Message); invalidCount > 0 {
		fmt.Fprintf(&output, "; %s %s", rejectVerb, english.Plural(int(invalidCount), "row", ""))
	}
	if preview.IsNewTable {
		fmt.Fprintf(&output, "; %s the table", createVerb)
	}
	return output.String() + "\n"
}

func listPartitionTerms(preview ingest.Preview) (terms []string) {
	for _, field := range preview.Spec.Fields() {
		if term, hasColumn := evolve.FindTerm(field, preview.Schema); hasColumn && !evolve.IsVoid(field) {
			terms = append(terms, term.String())
		}
	}
	return terms
}
