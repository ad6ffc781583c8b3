package vfs

import (
	"cmp"
	"context"

	"icefs/fusefs/activity"
	"icefs/fusefs/caller"
	"icefs/fusefs/compat"
	"icefs/fusefs/ingest"
	"icefs/tableformat/base/errkind"
)

// writtenFileNode is a name under which an input file is being, or has been, written.
// It has no Identity, so the kernel takes every lookup for a new file.
type writtenFileNode struct{ *ingest.WrittenFile }

var (
	_ Upload      = (*ingest.Upload)(nil)
	_ StatWatcher = writtenFileNode{}
)

var errContentNotKept = errkind.NotPermitted.Errorf("the file was inserted, and only its name is left: " +
	"read .rows.csv or the partition directories")

func (d tableDir) lookupWrittenFile(ctx context.Context, name string) (Node, error) {
	file, err := d.target.FindFile(ctx, name)
	if file == nil {
		return nil, cmp.Or(err, errNoSuchName)
	}
	return writtenFileNode{file}, nil
}

func (n writtenFileNode) Attr() Attr { return newAttr(n.WrittenFile.Attr(), "") }

func (n writtenFileNode) Open(ctx context.Context, flags OpenFlags) (Handle, error) {
	switch {
	case flags.Write:
		return n.StartUpload(ctx, flags)
	case n.Attr().Size == 0:
		return bytesHandle(nil), nil
	case compat.IdentifyTool(caller.GetProcess(ctx)).IsSynchronizer:
		return nil, activity.SuppressLog(errContentNotKept) // rsync tries the name as a basis file, and continues if that fails.
	}
	return nil, errContentNotKept
}
