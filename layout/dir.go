package layout

import (
	"context"
	"slices"
	"strings"
	"time"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/datafile"
	"icefs/tableformat/manifest"
	"icefs/tableformat/partition"
	"icefs/tableformat/scan"
)

// Dir is a path in a tree, whether or not any row matches it. It is safe for concurrent use.
type Dir struct {
	tree   *Tree
	filter partition.Filter
	// subdirectoryKeys are the keys of the levels below the directory. A stored view uses each file's spec instead.
	subdirectoryKeys []partition.Field
	// isUnpartitioned is set if the path ends in Unpartitioned.
	isUnpartitioned bool
	path            string
}

// Entry is a name in a directory.
type Entry struct {
	Name  string
	IsDir bool
}

// File is the content and modification time of a listed file.
type File struct {
	Selection scan.Selection
	ModTime   time.Time
}

// ListLeafKeys returns the partition keys of the directories at or below d that contain files.
func (d *Dir) ListLeafKeys() []partition.Field {
	return append(d.filter.Fields(), d.subdirectoryKeys...)
}

// ParseDir does no I/O. The keys of path may be fields of any spec or columns, in any order.
func (t *Tree) ParseDir(path []string) (*Dir, error) {
	d := &Dir{tree: t}
	if last := len(path) - 1; t.version.View.Stored && last >= 0 && path[last] == Unpartitioned {
		path, d.isUnpartitioned = path[:last], true
	}
	var err error
	if d.filter, err = t.keys.parseFilter(path); err != nil {
		return nil, err
	}
	d.subdirectoryKeys = t.keys.listSubdirectoryKeys(d.filter)
	names := make([]string, len(d.filter), len(d.filter)+1)
	for i, term := range d.filter {
		names[i] = term.FormatDirectoryName()
	}
	if d.isUnpartitioned {
		names = append(names, Unpartitioned)
	}
	d.path = strings.Join(names, "/")
	return d, nil
}

// ParseFilter parses a path such as loc=beijing/ts_year=2021 with the keys of the table's default view.
func ParseFilter(ctx context.Context, state *tableformat.State, path string) (partition.Filter, error) {
	defaultView, _ := parseViewProperty(state.Metadata.Properties()[ViewProperty])
	version, err := resolveVersion(state, View{HasSpec: defaultView.HasSpec, Spec: defaultView.Spec})
	if err != nil {
		return nil, errkind.Invalid.Errorf("the table property %s: %v", ViewProperty, err)
	}
	tree, err := OpenAt(ctx, state, version)
	if err != nil {
		return nil, err
	}
	return tree.keys.parseFilter(strings.FieldsFunc(path, func(r rune) bool { return r == '/' }))
}

// Filter returns the predicate that the directory's rows match.
func (d *Dir) Filter() partition.Filter { return slices.Clip(d.filter) }

// IsReachable reports whether the keys of d are a prefix of the tree's, so that a walk from the root could reach it.
func (d *Dir) IsReachable() bool {
	return hasKeyPrefix(d.tree.keys.listed, d.filter)
}

// Path returns the canonical path, which is "" for the table's directory.
func (d *Dir) Path() string { return d.path }

// Exists reports whether the directory has any entry. The table's directory always exists.
func (d *Dir) Exists(ctx context.Context) (bool, error) {
	if d.path == "" {
		return true, nil
	}
	if sets, ok := d.getInheritedFileSets(); ok {
		return len(sets) > 0, nil
	}
	if l, ok := d.tree.listings.Get(d.path); ok {
		return len(l.entries) > 0, nil
	}
	if d.tree.version.View.Stored {
		sets, err := d.findStoredFileSets(ctx)
		return len(sets) > 0, err
	}
	groups, err := d.tree.files.ListPartitions(ctx, d.filter)
	if err != nil || len(groups) == 0 || slices.ContainsFunc(groups, d.containsAllRows) {
		return len(groups) > 0, err
	}
	sets, err := d.selectFileSets(ctx, groups, true)
	return len(sets) > 0, err
}

func (d *Dir) containsAllRows(group *manifest.PartitionFiles) bool {
	return datafile.MatchPartition(*group.Spec, group.Values, d.filter) == datafile.MatchAll
}

// List returns the directory's subdirectories or its files, never both, sorted by name. The caller must not modify them.
func (d *Dir) List(ctx context.Context) ([]Entry, error) {
	l, err := d.loadListing(ctx)
	if err != nil {
		return nil, err
	}
	return slices.Clip(l.entries), nil
}

// FindFile returns a file that List contains.
func (d *Dir) FindFile(ctx context.Context, name string) (File, error) {
	notFound := func() (File, error) { return File{}, errkind.NotFound.Errorf("there is no file %q", name) }
	if len(d.subdirectoryKeys) > 0 && !d.tree.version.View.Stored {
		return notFound()
	}
	l, err := d.loadListing(ctx)
	if err != nil {
		return File{}, err
	}
	i, ok := l.findEntry(name)
	if !ok || l.entries[i].IsDir {
		return notFound()
	}
	task, err := d.tree.files.GetTask(ctx, l.files[i].ref)
	if err != nil {
		return File{}, err
	}
	return File{
		Selection: d.newSelection(task, l.files[i].isSplit, d.listOmittedColumns()),
		ModTime:   d.tree.getSnapshotTime(task.File.SnapshotID),
	}, nil
}

func (d *Dir) newSelection(task datafile.Task, isSplit bool, omittedColumns []int) scan.Selection {
	s := scan.Selection{Task: task, Schema: d.tree.schema, OmittedFieldIDs: omittedColumns}
	if isSplit {
		s.Filter = d.Filter()
	}
	return s
}

// listOmittedColumns returns the ids of the columns that a Hive view shows only in the path.
func (d *Dir) listOmittedColumns() (ids []int) {
	if !d.tree.version.View.Hive {
		return nil
	}
	columns := d.tree.schema.Fields()
	for _, column := range columns {
		if slices.ContainsFunc(d.filter, func(t partition.Term) bool { return t.Field.IsIdentity() && t.Field.SourceID == column.ID }) {
			ids = append(ids, column.ID)
		}
	}
	if len(ids) == len(columns) {
		return ids[1:] // readers find no rows in a file without columns
	}
	return ids
}

// ForEachSelection yields all rows at and below the directory, with all columns.
// It reads only metadata, so a selection may have no rows.
func (d *Dir) ForEachSelection(ctx context.Context, yield func(scan.Selection) error) error {
	return d.ForEachCandidateSelection(ctx, nil, yield)
}

// ForEachCandidateSelection is ForEachSelection, except that it may skip the manifests and files that have no row of pruningFilter.
func (d *Dir) ForEachCandidateSelection(ctx context.Context, pruningFilter partition.Filter, yield func(scan.Selection) error) error {
	if d.tree.version.View.Stored {
		return d.forEachStoredSelection(ctx, yield)
	}
	return d.tree.files.ForEachTask(ctx, slices.Concat(d.filter, pruningFilter), func(task datafile.Task) error {
		spec, err := d.tree.state.Manifests.GetSpec(task.File.SpecID)
		if err != nil {
			return err
		}
		return yield(d.newSelection(task, task.File.Match(spec, d.filter) != datafile.MatchAll, nil))
	})
}
