package layout

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"icefs/tableformat/datafile"
	"icefs/tableformat/manifest"
	"icefs/tableformat/partition"
)

// listing is the content of one directory.
type listing struct {
	entries []Entry
	// Either children or files has an element for each entry.
	children [][]fileSet
	files    []listedFile
	// subdirectoryKeys is that of the Dir. The tuples in children are values of its keys after the first.
	subdirectoryKeys []partition.Field
}

type listedFile struct {
	ref     manifest.FileRef
	isSplit bool
}

func (l *listing) estimateSize() int64 {
	size := int64(300)
	for _, e := range l.entries {
		size += 56 + int64(len(e.Name))
	}
	for _, sets := range l.children {
		for i := range sets {
			size += sets[i].estimateSize()
		}
	}
	return size
}

func (l *listing) findEntry(name string) (int, bool) {
	return slices.BinarySearchFunc(l.entries, name, func(e Entry, name string) int { return strings.Compare(e.Name, name) })
}

func (d *Dir) loadListing(ctx context.Context) (*listing, error) {
	return d.tree.listings.GetOrCompute(ctx, d.path, func() (*listing, error) {
		sets, err := d.findFileSets(ctx)
		switch {
		case err != nil:
			return nil, err
		case d.tree.version.View.Stored:
			return d.listStored(ctx, sets)
		case len(d.subdirectoryKeys) > 0:
			return d.listKeyValues(ctx, sets)
		}
		return d.listFiles(ctx, sets)
	})
}

// findFileSets returns the files at or below d.
func (d *Dir) findFileSets(ctx context.Context) ([]fileSet, error) {
	if sets, ok := d.getInheritedFileSets(); ok {
		return sets, nil
	}
	if d.tree.version.View.Stored {
		return d.findStoredFileSets(ctx)
	}
	groups, err := d.tree.files.ListPartitions(ctx, d.filter)
	if err != nil {
		return nil, err
	}
	return d.selectFileSets(ctx, groups, false)
}

// getInheritedFileSets returns the files of d from its parent's listing, if that is cached and has the same keys.
func (d *Dir) getInheritedFileSets() ([]fileSet, bool) {
	if d.path == "" {
		return nil, false
	}
	slash := strings.LastIndexByte(d.path, '/')
	parent, ok := d.tree.listings.Get(d.path[:max(slash, 0)])
	if !ok {
		return nil, false
	}
	if !d.tree.version.View.Stored {
		key := d.filter[len(d.filter)-1].Field
		if len(parent.subdirectoryKeys) == 0 || !parent.subdirectoryKeys[0].IsEquivalent(key) ||
			!slices.EqualFunc(parent.subdirectoryKeys[1:], d.subdirectoryKeys, partition.Field.IsEquivalent) {
			return nil, false
		}
	}
	if i, ok := parent.findEntry(d.path[slash+1:]); ok {
		return parent.children[i], true
	}
	return nil, true
}

type subdirectory struct {
	name     string
	fileSets []fileSet
}

func newSubdirectory(term partition.Term, sets []fileSet) (subdirectory, error) {
	if err := checkKeyType(term.Field); err != nil {
		return subdirectory{}, err
	}
	name := term.FormatDirectoryName()
	if err := partition.CheckDirectoryName(name); err != nil {
		return subdirectory{}, fmt.Errorf("%w: use TABLE@specN for another spec, or .rows.csv", err)
	}
	return subdirectory{name, sets}, nil
}

func (d *Dir) listSubdirectories(subdirectories []subdirectory) *listing {
	slices.SortFunc(subdirectories, func(a, b subdirectory) int { return strings.Compare(a.name, b.name) })
	l := &listing{subdirectoryKeys: d.subdirectoryKeys, entries: make([]Entry, len(subdirectories)), children: make([][]fileSet, len(subdirectories))}
	for i, child := range subdirectories {
		l.entries[i], l.children[i] = Entry{Name: child.name, IsDir: true}, child.fileSets
	}
	return l
}

type namedFile struct {
	name string
	listedFile
}

func compareFileNames(a, b namedFile) int { return strings.Compare(a.name, b.name) }

func (d *Dir) listFiles(ctx context.Context, sets []fileSet) (*listing, error) {
	count := 0
	for i := range sets {
		count += sets[i].countFiles()
	}
	files, omittedColumns := make([]namedFile, 0, count), d.listOmittedColumns()
	for _, s := range sets {
		err := d.forEachFile(ctx, s, manifest.IndexFieldsOnly, func(ref manifest.FileRef, task datafile.Task) error {
			files = append(files, namedFile{d.tree.formatFileName(d.newSelection(task, s.isSplit, omittedColumns)), listedFile{ref, s.isSplit}})
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	slices.SortFunc(files, compareFileNames)
	if err := d.renameDuplicates(ctx, files); err != nil {
		return nil, err
	}
	l := &listing{entries: make([]Entry, len(files)), files: make([]listedFile, len(files))}
	for i, f := range files {
		l.entries[i].Name, l.files[i] = f.name, f.listedFile
	}
	return l, nil
}

// renameDuplicates gives distinct names to files with the same name, and keeps files sorted.
func (d *Dir) renameDuplicates(ctx context.Context, files []namedFile) error {
	var duplicateIndexes []int
	for i := range files {
		if i > 0 && files[i-1].name == files[i].name || i+1 < len(files) && files[i+1].name == files[i].name {
			duplicateIndexes = append(duplicateIndexes, i)
		}
	}
	if duplicateIndexes == nil {
		return nil
	}
	countByName := map[string]int{}
	for _, i := range duplicateIndexes {
		task, err := d.tree.files.GetTask(ctx, files[i].ref)
		if err != nil {
			return err
		}
		s := d.newSelection(task, files[i].isSplit, d.listOmittedColumns())
		hashedName := d.tree.formatHashedName(s, 0)
		files[i].name = d.tree.formatHashedName(s, countByName[hashedName])
		countByName[hashedName]++
	}
	slices.SortFunc(files, compareFileNames)
	return nil
}
