package vfs

import (
	"context"
	"errors"
	"fmt"

	"icefs/fusefs/ingest"
	"icefs/fusefs/mountpath"
	"icefs/layout"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/format/text"
)

// rowsFile is .rows.csv or .rows.jsonl at one tree version. After the next commit it is another file.
type rowsFile struct {
	readOnlyNode
	dir      tableDir
	version  layout.TreeVersion
	path     string
	encoding text.Encoding
	attr     Attr
}

func (d tableDir) lookupRowsFile(ctx context.Context, resolved ingest.ResolvedDir, name string, encoding text.Encoding) (Node, error) {
	content, err := resolved.State.Scanner.OpenText(ctx, encoding, resolved.Tree.Schema(), resolved.Dir.ForEachSelection)
	if err != nil {
		return nil, err
	}
	f := &rowsFile{dir: d, version: resolved.Tree.Version(), path: mountpath.Join(d.Path(), name), encoding: encoding}
	identity := fmt.Sprint(f.path, "\x00", newListingVersion(resolved, nil))
	f.attr = Attr{Mode: fileMode, Size: content.Size(), ModTime: d.entry.GetModTime(), Identity: identity}
	return f, content.Close()
}

func (f *rowsFile) Path() string { return f.path }
func (f *rowsFile) Attr() Attr   { return f.attr }

func (f *rowsFile) Open(ctx context.Context, flags OpenFlags) (Handle, error) {
	if flags.Write {
		return nil, errImmutable
	}
	table, err := f.dir.entry.GetTable(ctx)
	if err != nil {
		return nil, err
	}
	state := table.State()
	tree, err := layout.OpenAt(ctx, state, f.version)
	if err != nil {
		return nil, err
	}
	dir, err := tree.ParseDir(f.dir.target.Partition)
	if err != nil {
		return nil, err
	}
	content, err := state.Scanner.OpenText(ctx, f.encoding, tree.Schema(), dir.ForEachSelection)
	if err == nil && content.Size() != f.attr.Size {
		return nil, errors.Join(errkind.Conflict.Errorf("the table's text properties have just changed: open the file again"), content.Close())
	}
	return content, err
}
