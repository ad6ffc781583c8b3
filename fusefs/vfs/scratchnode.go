package vfs

import (
	"context"
	"io/fs"

	"icefs/fusefs/scratch"
)

// scratchNode is a scratch file or directory.
type scratchNode struct {
	fs    *FS
	entry *scratch.Entry
}

var _ Writer = (*scratch.Writer)(nil)

func (n scratchNode) Path() string { return n.entry.Path() }
func (n scratchNode) Attr() Attr   { return newAttr(n.entry.Stat(), n.entry.Identity) }
func (n scratchNode) SetAttr(_ context.Context, change AttrChange) error {
	return n.entry.SetAttr(change)
}
func (n scratchNode) List(context.Context) Listing                 { return newConstantListing(n.entry.List(), nil) }
func (n scratchNode) Rmdir(ctx context.Context, name string) error { return n.Unlink(ctx, name) }

func (n scratchNode) Lookup(ctx context.Context, name string) (Node, error) {
	if child := n.entry.FindChild(name); child != nil {
		return scratchNode{n.fs, child}, nil
	} else if name == ResultFileName {
		return n.fs.lookupResultFile(ctx, n), nil
	}
	return nil, errNoSuchName
}

func (n scratchNode) Mkdir(_ context.Context, name string, mode fs.FileMode) (Dir, error) {
	child, err := n.entry.Mkdir(name, mode)
	return scratchNode{n.fs, child}, err
}

func (n scratchNode) Create(_ context.Context, name string, mode fs.FileMode, _ OpenFlags) (File, Handle, error) {
	child, writer, err := n.entry.Create(name, mode)
	return scratchNode{n.fs, child}, writer, err
}

func (n scratchNode) Unlink(_ context.Context, name string) error {
	if child := n.entry.FindChild(name); child != nil {
		return child.Remove()
	}
	return errNoSuchName
}

func (n scratchNode) Open(_ context.Context, flags OpenFlags) (Handle, error) {
	if flags.Write {
		return n.entry.OpenWriter(flags.Truncate)
	}
	return n.entry.OpenReader()
}
