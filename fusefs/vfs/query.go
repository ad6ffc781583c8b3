package vfs

import (
	"encoding/json/v2"
	"slices"

	"github.com/apache/iceberg-go"

	"icefs/control"
	"icefs/fusefs/ingest"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/evolve"
	"icefs/tableformat/format/text"
	"icefs/tableformat/predicate"
	"icefs/tableformat/scan"
)

// Query selects and formats the rows of a stream file. The zero Query gives all rows in the encoding of the file's name.
type Query struct {
	Where    string   `json:"where,omitzero"`
	Columns  []string `json:"columns,omitzero"`
	Limit    *int64   `json:"limit,omitzero"`
	NoHeader bool     `json:"no_header,omitzero"`
	// IsTSV replaces the encoding of the file's name.
	IsTSV bool `json:"tsv,omitzero"`
}

// A client sends a Query as JSON, padded with spaces to whole parts, with one ioctl for each part before its first read.
// Unlike a write, an ioctl needs no write access, and unlike a file name, the parts have no length limit.
const (
	QueryPartBytes = 4096
	// QueryIoctl is _IOWR('i', 1, char[QueryPartBytes]), which has the same value on all architectures.
	QueryIoctl = 3<<30 | QueryPartBytes<<16 | 'i'<<8 | 1

	maxQueryBytes = 4 * control.MaxStatementBytes
)

// QueryReader is a Reader that accepts a Query.
type QueryReader interface {
	Reader
	AppendQuery(part []byte) error
}

// bindQuery decodes a Query, if encoded is not empty, and resolves its columns in the schema of the directory's view.
func bindQuery(encoded []byte, encoding text.Encoding, resolved ingest.ResolvedDir) (scan.TextOptions, error) {
	query, schema := Query{}, resolved.Tree.Schema()
	if len(encoded) > 0 {
		if err := json.Unmarshal(encoded, &query, json.RejectUnknownMembers(true)); err != nil {
			return scan.TextOptions{}, errkind.Invalid.Errorf("invalid query: %w", err)
		}
	}
	if query.IsTSV {
		encoding = text.TSV
	}
	options := scan.TextOptions{Encoding: encoding, Schema: schema, Limit: query.Limit, NoHeader: query.NoHeader}
	if query.Limit != nil && *query.Limit < 0 {
		return options, errkind.Invalid.Errorf("the limit %d is negative", *query.Limit)
	}
	for _, name := range query.Columns {
		column, err := findTopLevelColumn(schema, name)
		if err != nil {
			return options, err
		}
		if slices.ContainsFunc(options.Columns, func(f iceberg.NestedField) bool { return f.ID == column.ID }) {
			return options, errkind.Invalid.Errorf("column %s is listed twice", text.Quote(name))
		}
		options.Columns = append(options.Columns, column)
	}
	if query.Where == "" {
		return options, nil
	}
	expression, err := control.ParseExpression(query.Where)
	if err == nil {
		options.Where, err = predicate.Bind(expression, schema, predicate.Options{Text: query.Where, Properties: resolved.State.Metadata.Properties()})
	}
	return options, err
}

func findTopLevelColumn(schema *iceberg.Schema, name string) (iceberg.NestedField, error) {
	column, err := evolve.FindColumn(schema, evolve.Path{name})
	if _, isNested := schema.FindFieldByNameCaseInsensitive(name); err != nil && isNested {
		err = errkind.Invalid.Errorf("%s is a nested field: only top-level columns can be selected", text.Quote(name))
	}
	return column, err
}
