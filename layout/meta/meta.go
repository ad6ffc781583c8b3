// Package meta renders the files of a table's .meta directory. Each depends only on one table state,
// and omits or masks secret property values.
package meta

import (
	"bytes"
	"context"
	"encoding/csv"
	"maps"
	"slices"
	"strconv"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
)

type renderer func(context.Context, *tableformat.State) ([]byte, error)

var renderers = map[string]renderer{
	"schema.sql":     renderSchemaSQL,
	"metadata.json":  renderMetadataJSON,
	"specs.csv":      renderSpecsCSV,
	SnapshotListName: func(_ context.Context, state *tableformat.State) ([]byte, error) { return RenderSnapshots(state, nil) },
	"refs.csv":       renderRefsCSV,
	"partitions.csv": renderPartitionsCSV,
	"files.csv":      renderFilesCSV,
}

// ListNames lists the files, sorted.
func ListNames() []string { return slices.Sorted(maps.Keys(renderers)) }

// Render returns the content of one of the files.
func Render(ctx context.Context, state *tableformat.State, name string) (_ []byte, err error) {
	defer errkind.Recover(&err)
	render, ok := renderers[name]
	if !ok {
		return nil, errkind.NotFound.Errorf("there is no .meta/%s", name)
	}
	return render(ctx, state)
}

type csvBuilder struct {
	text   bytes.Buffer
	writer *csv.Writer
}

func newCSVBuilder(header ...string) *csvBuilder {
	builder := &csvBuilder{}
	builder.writer = csv.NewWriter(&builder.text)
	builder.addRow(header...)
	return builder
}

func (builder *csvBuilder) addRow(cells ...string) { _ = builder.writer.Write(cells) } // finish reports the error

func (builder *csvBuilder) finish() ([]byte, error) {
	builder.writer.Flush()
	return builder.text.Bytes(), builder.writer.Error()
}

func formatInt[N int | int64](n N) string { return strconv.FormatInt(int64(n), 10) }

func formatOptionalInt[N int | int64](n *N) string {
	if n == nil {
		return ""
	}
	return formatInt(*n)
}
