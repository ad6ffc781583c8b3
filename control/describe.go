package control

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/redact"
	"icefs/tableformat/commit"
	"icefs/tableformat/evolve"
)

// Describe returns the lines that a read of .ctl shows. None contains a line break.
func Describe(scope Scope) []string {
	lines := []string{"namespace " + evolve.Path(scope.Namespace).String()}
	if scope.Table != nil {
		lines = describeTable(evolve.Path(scope.Table.Name()), scope.Table.State().Metadata)
	}
	lines = slices.Concat(lines, []string{""}, describeStatements(scope))
	for i, line := range lines {
		lines[i] = escapeControlCharacters(line)
	}
	return lines
}

func describeTable(name evolve.Path, metadata table.Metadata) []string {
	lines := []string{fmt.Sprintf("table %s, format version %d", name, metadata.Version()), "", "columns:"}
	for _, column := range metadata.CurrentSchema().Fields() {
		lines = append(lines, "  "+evolve.FormatColumn(column))
	}
	if fields := evolve.ListIdentifierFields(metadata.CurrentSchema()); len(fields) > 0 {
		lines = append(lines, "", "identifier fields: "+evolve.FormatList(fields))
	}
	if terms := evolve.ListSortTerms(metadata); len(terms) > 0 {
		lines = append(lines, "", "sort order: "+evolve.FormatList(terms))
	}
	lines = append(lines, "", "partition specs:")
	specs := slices.SortedFunc(slices.Values(metadata.PartitionSpecs()),
		func(a, b iceberg.PartitionSpec) int { return cmp.Compare(a.ID(), b.ID()) })
	for _, spec := range specs {
		line := "  " + describeSpec(spec, metadata.CurrentSchema())
		if spec.ID() == metadata.DefaultPartitionSpec() {
			line += " (current)"
		}
		lines = append(lines, line)
	}
	properties := redact.Properties(metadata.Properties())
	maps.DeleteFunc(properties, func(key, _ string) bool { return commit.IsAttachmentProperty(key) })
	if len(properties) > 0 {
		lines = append(lines, "", "properties:")
	}
	for _, key := range slices.Sorted(maps.Keys(properties)) {
		lines = append(lines, "  "+key+"="+truncateText(properties[key], 200))
	}
	return lines
}

func describeSpec(spec iceberg.PartitionSpec, schema *iceberg.Schema) string {
	var fields []string
	for _, field := range spec.Fields() {
		name := evolve.QuoteName(field.Name)
		term, hasColumn := evolve.FindTerm(field, schema)
		switch {
		case evolve.IsVoid(field):
		case !hasColumn:
			fields = append(fields, name+" (column dropped)")
		case term.String() == name:
			fields = append(fields, name)
		default:
			fields = append(fields, term.String()+" as "+name)
		}
	}
	return fmt.Sprintf("spec %d: %s", spec.ID(), cmp.Or(strings.Join(fields, ", "), "unpartitioned"))
}

// FormatForLog returns a statement on one short line, truncated at the first secret property name.
func FormatForLog(line string) string {
	line = escapeControlCharacters(truncateText(redact.URIs(strings.TrimSpace(line)), 300))
	end := 0
	for word := range strings.SplitAfterSeq(line, " ") {
		if redact.IsSecretKey(word) {
			return line[:end] + redact.Mask
		}
		end += len(word)
	}
	return line
}

// escapeControlCharacters prevents a name or value from ending a comment line and starting a statement.
func escapeControlCharacters(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) {
			fmt.Fprintf(&escaped, `\x%02x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}
