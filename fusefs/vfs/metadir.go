package vfs

import (
	"bytes"
	"cmp"
	"context"
	"encoding/csv"
	"encoding/json"
	"slices"
	"strconv"
	"time"

	"icefs/fusefs/loadhistory"
	"icefs/fusefs/mountpath"
	"icefs/layout/meta"
)

// metaDir is the .meta of a table or of the mount.
type metaDir struct {
	readOnlyDir
	parent catalogDir
}

const (
	logName         = "log"
	statusName      = "status.json"
	scratchListName = "scratch.csv"
	loadListName    = "loads.csv"
)

func (m metaDir) Path() string { return mountpath.Join(m.parent.Path(), metaName) }

func (m metaDir) Attr() Attr {
	return Attr{Mode: dirMode, ModTime: m.parent.entry.GetModTime(), Identity: m.Path()}
}

func (m metaDir) listNames() []string {
	if m.parent.isRoot() {
		return []string{logName, scratchListName, statusName}
	}
	return slices.Sorted(slices.Values(slices.Concat(meta.ListNames(), []string{loadListName, logName, scratchListName})))
}

func (m metaDir) List(context.Context) Listing {
	return newConstantListing(toEntries(m.listNames(), false), nil)
}

func (m metaDir) Lookup(ctx context.Context, name string) (Node, error) {
	if name == ResultFileName {
		return m.parent.fs.lookupResultFile(ctx, m), nil
	}
	if !slices.Contains(m.listNames(), name) {
		return nil, errNoSuchName
	}
	render := func(ctx context.Context) ([]byte, error) { return m.renderFile(ctx, name) }
	content, err := render(ctx)
	return generatedFile{path: mountpath.Join(m.Path(), name), size: int64(len(content)), render: render}, err
}

func (m metaDir) renderFile(ctx context.Context, name string) ([]byte, error) {
	fs, entry := m.parent.fs, m.parent.entry
	switch name {
	case logName:
		return fs.activity.ReadLog(entry.Path), nil
	case scratchListName:
		return encodeCSV(fs.scratch.ListRows(m.parent.target.CanonicalPath()))
	case statusName:
		content, err := json.MarshalIndent(fs.GetStatus(), "", "  ")
		return append(content, '\n'), err
	}
	object, err := entry.Resolve(ctx)
	if object.Table == nil {
		return nil, cmp.Or(err, errNoSuchName)
	}
	// Any view but a branch has the .meta of main.
	table := object.Table.GetBranch(m.parent.target.View.Ref)
	if table.State().CheckBranch() != nil {
		table = object.Table
	}
	state, err := m.parent.ingester.WaitForFinalState(ctx, table)
	if err != nil {
		return nil, err
	}
	if name == meta.SnapshotListName {
		sourceFiles, err := entry.GetLoadHistory(object.Table).ListSourceFiles(ctx)
		if err != nil {
			return nil, err
		}
		return meta.RenderSnapshots(state, sourceFiles)
	}
	if name == loadListName {
		return renderLoadList(ctx, entry.GetLoadHistory(table))
	}
	return entry.GetMetaFile(ctx, state, name)
}

func renderLoadList(ctx context.Context, history *loadhistory.History) ([]byte, error) {
	records, err := history.ListRecords(ctx)
	if err != nil {
		return nil, err
	}
	formatOptional := func(number, absent int64) string {
		if number == absent {
			return ""
		}
		return strconv.FormatInt(number, 10)
	}
	rows := [][]string{{"directory", "name", "size", "mtime", "hash", "snapshot_id", "row_count", "user", "operation", "loaded_at"}}
	for _, record := range records {
		directory, name := record.Path.Split()
		operation := "insert"
		if record.IsUpsert {
			operation = "upsert"
		} else if record.IsOverwrite {
			operation = "overwrite"
		} else if record.IsAppend {
			operation = "append"
		}
		rows = append(rows, []string{
			string(directory), name, strconv.FormatInt(record.Size, 10), record.GetModTime().UTC().Format(time.RFC3339), record.Hash,
			formatOptional(record.SnapshotID, 0), formatOptional(record.RowCount, loadhistory.UnknownRowCount),
			record.User, operation, record.LoadedAt.UTC().Format(time.RFC3339),
		})
	}
	return encodeCSV(rows)
}

func encodeCSV(rows [][]string) ([]byte, error) {
	var buffer bytes.Buffer
	err := csv.NewWriter(&buffer).WriteAll(rows)
	return buffer.Bytes(), err
}
