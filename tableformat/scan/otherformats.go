package scan

import (
	"context"
	"fmt"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/datafile"
	"icefs/tableformat/format/fileschema"
	"icefs/tableformat/storage"
)

// checkOtherFormat fails unless an ORC or Avro file is exact as stored.
func (r *Reader) checkOtherFormat(ctx context.Context, s Selection) error {
	f := s.Task.File
	refuse := func(why string) error {
		return errkind.Unsupported.Errorf("%s is %s, which icefs serves only as stored, but %s: rewrite it with Spark's rewrite_data_files", f.Path, f.Format, why)
	}
	switch {
	case len(s.Task.Deletes) > 0:
		return refuse("delete files apply to it")
	case len(s.Filter) > 0:
		return refuse("it may have rows of other directories")
	}
	mapping, err := r.getNameMapping()
	if err != nil {
		return err
	}
	overridden, match, err := r.matchStoredIdentities(s)
	if err != nil {
		return err
	}
	mismatchCause := "its columns are not those of this view"
	if match != datafile.MatchAll {
		// A file that needs the name mapping was imported, so its columns may disagree with its partition.
		mapping = nil
		mismatchCause += fmt.Sprintf(", or it was imported and its column %q is not known to have its partition's value", overridden)
	}
	stored, err := r.openStored(ctx, f)
	if err != nil {
		return err
	}
	defer stored.Close()
	matches, err := fileschema.HasFields(f.Format, storage.NewReaderAt(ctx, stored), f.Size, s.listOutputFields(), mapping)
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", f.Path, err)
	case !matches:
		return refuse(mismatchCause)
	case match == datafile.MatchNone:
		return refuse(fmt.Sprintf("its column %q does not have its partition's value", overridden))
	}
	return nil
}

// matchStoredIdentities compares the shown identity partition columns of a file with its
// partition values, by the manifest's statistics. It returns the worst match and its column.
func (r *Reader) matchStoredIdentities(s Selection) (columnName string, worst datafile.Match, err error) {
	spec, err := r.getSpec(s.Task.File)
	if err != nil {
		return "", datafile.MatchNone, err
	}
	worst = datafile.MatchAll
	for i, field := range spec.Fields {
		if source, isInOutput := findLeaf(s.listOutputFields(), field.SourceID); isInOutput && field.IsIdentity() {
			if match := s.Task.File.MatchStoredColumn(source.ID, source.Type, s.Task.File.Partition[i]); match < worst {
				columnName, worst = source.Name, match
			}
		}
	}
	return columnName, worst, nil
}
