package meta

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/layout"
	"icefs/tableformat"
	"icefs/tableformat/base/redact"
	"icefs/tableformat/commit"
	"icefs/tableformat/evolve"
	"icefs/tableformat/maintenance"
	"icefs/tableformat/partition"
)

// renderSchemaSQL returns one line, so that it can be written to another namespace's .ctl.
func renderSchemaSQL(_ context.Context, state *tableformat.State) ([]byte, error) {
	metadata := state.Metadata
	schema, spec := metadata.CurrentSchema(), metadata.PartitionSpec()
	var columns, terms []string
	for _, column := range schema.Fields() {
		columns = append(columns, evolve.FormatColumn(column))
	}
	for _, field := range spec.Fields() {
		if term, ok := evolve.FindTerm(field, schema); ok && !evolve.IsVoid(field) {
			terms = append(terms, term.String())
		}
	}
	properties := []string{fmt.Sprintf("'format-version'='%d'", metadata.Version())}
	// As in Spark's SHOW CREATE TABLE, these are properties: Spark's CREATE TABLE has no clause for either.
	if fields := evolve.ListIdentifierFields(schema); len(fields) > 0 {
		properties = append(properties, formatProperty(evolve.IdentifierFieldsProperty, "["+evolve.FormatList(fields)+"]"))
	}
	if sortTerms := evolve.ListSortTerms(metadata); len(sortTerms) > 0 {
		properties = append(properties, formatProperty(evolve.SortOrderProperty, evolve.FormatList(sortTerms)))
	}
	stored := maps.Clone(metadata.Properties())
	delete(stored, evolve.IdentifierFieldsProperty) // Spark stores them, without an effect.
	delete(stored, evolve.SortOrderProperty)
	for _, key := range slices.Sorted(maps.Keys(stored)) {
		if value := stored[key]; redact.Value(key, value) == value && !isTableSpecificProperty(key) {
			properties = append(properties, formatProperty(key, value))
		}
	}

	text := fmt.Appendf(nil, "create table %s (%s) using iceberg", evolve.QuoteName(state.Name.Base()), strings.Join(columns, ", "))
	if len(terms) > 0 {
		text = fmt.Appendf(text, " partitioned by (%s)", strings.Join(terms, ", "))
	}
	return fmt.Appendf(text, " tblproperties (%s)\n", strings.Join(properties, ", ")), nil
}

func formatProperty(key, value string) string {
	return evolve.QuoteString(key) + "=" + evolve.QuoteString(value)
}

// isTableSpecificProperty reports whether a property refers to this table's ids or directories.
func isTableSpecificProperty(key string) bool {
	return key == table.DefaultNameMappingKey || key == layout.ViewProperty || key == maintenance.SkipSharedFileCheckProperty ||
		commit.IsAttachmentProperty(key) || strings.HasPrefix(key, "write.") && strings.HasSuffix(key, ".path")
}

func renderMetadataJSON(_ context.Context, state *tableformat.State) ([]byte, error) {
	text, err := json.Marshal(state.Metadata)
	if err != nil {
		return nil, err
	}
	stored := state.Metadata.Properties()
	if redacted := redact.Properties(stored); !maps.Equal(redacted, stored) {
		if text, err = replaceProperties(text, redacted); err != nil {
			return nil, err
		}
	}
	var indented bytes.Buffer
	err = json.Indent(&indented, text, "", "  ")
	return append(indented.Bytes(), '\n'), err
}

func replaceProperties(metadata []byte, properties map[string]string) (_ []byte, err error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(metadata, &fields); err != nil {
		return nil, err
	}
	if fields["properties"], err = json.Marshal(properties); err != nil {
		return nil, err
	}
	return json.Marshal(fields)
}

// renderSpecsCSV writes a row for each field of each spec, and one for a spec without fields.
func renderSpecsCSV(_ context.Context, state *tableformat.State) ([]byte, error) {
	metadata := state.Metadata
	schema := metadata.CurrentSchema()
	builder := newCSVBuilder("spec_id", "field_id", "name", "transform", "source_id", "source_column", "is_current")
	byID := func(a, b iceberg.PartitionSpec) int { return cmp.Compare(a.ID(), b.ID()) }
	for _, spec := range slices.SortedFunc(slices.Values(metadata.PartitionSpecs()), byID) {
		id, current := formatInt(spec.ID()), strconv.FormatBool(spec.ID() == metadata.DefaultPartitionSpec())
		if spec.NumFields() == 0 {
			builder.addRow(id, "", "", "", "", "", current)
		}
		for _, field := range spec.Fields() {
			columns := make([]string, len(field.SourceIDs))
			for i, sourceID := range field.SourceIDs {
				columns[i], _ = schema.FindColumnName(sourceID)
			}
			builder.addRow(id, formatInt(field.FieldID), field.Name, field.Transform.String(),
				partition.FormatSourceIDs(field), strings.Join(columns, " "), current)
		}
	}
	return builder.finish()
}
