package scan

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/format/parquet"
	"icefs/tableformat/storage"
)

// sourceFile is an open Parquet file of the table.
type sourceFile struct {
	file    *datafile.File
	stored  storage.File
	parquet *parquet.Reader
	// fields are the file's columns under the table's field ids.
	fields []parquet.Field
	// identityValues are the values that a data file's partition gives to columns, by id.
	// They override the file's own columns.
	identityValues map[int]batch.Value
}

// openStored opens a file, and checks that it is the one that the manifest describes.
func (r *Reader) openStored(ctx context.Context, f *datafile.File) (storage.File, error) {
	if len(f.KeyMetadata) > 0 {
		return nil, errkind.Unsupported.Errorf("%s is encrypted, and icefs has no keys", f.Path)
	}
	stored, err := r.storage.Open(ctx, f.Path, f.Size)
	if err != nil {
		return nil, fmt.Errorf("cannot open a file that the table refers to: %w", err)
	}
	// Moving a table rewrites the paths in its delete files, but not always their recorded
	// sizes. readFooter checks their row counts instead.
	if stored.Size() != f.Size && f.Content == iceberg.EntryContentData {
		stored.Close()
		return nil, newSizeMismatchError(f, stored.Size())
	}
	return stored, nil
}

func newSizeMismatchError(f *datafile.File, size int64) error {
	return fmt.Errorf("%s has %d bytes, but the table recorded %d: it was truncated or replaced", f.Path, size, f.Size)
}

func (r *Reader) openSource(ctx context.Context, f *datafile.File) (*sourceFile, error) {
	if f.Format != iceberg.ParquetFile {
		return nil, errkind.Unsupported.Errorf("%s is %s, and icefs reads rows from Parquet only: rewrite it with Spark's rewrite_data_files", f.Path, f.Format)
	}
	stored, err := r.openStored(ctx, f)
	if err != nil {
		return nil, err
	}
	s := &sourceFile{file: f, stored: stored}
	if err := r.readFooter(ctx, s); err != nil {
		stored.Close()
		return nil, err
	}
	return s, nil
}

func (r *Reader) readFooter(ctx context.Context, s *sourceFile) (err error) {
	if s.parquet, err = parquet.Open(ctx, storage.NewReaderAt(ctx, s.stored), s.stored.Size()); err != nil {
		return s.wrapError(err)
	}
	s.parquet.CreateSpillFile = r.store.cache.CreateTempFile
	if s.stored.Size() != s.file.Size && s.parquet.Metadata().NumRows != s.file.RowCount {
		return newSizeMismatchError(s.file, s.stored.Size())
	}
	spec, err := r.getSpec(s.file)
	if err != nil {
		return err
	}
	s.identityValues = map[int]batch.Value{}
	for i, field := range spec.Fields {
		if field.IsIdentity() && s.file.Content == iceberg.EntryContentData {
			s.identityValues[field.SourceID] = s.file.Partition[i]
		}
	}
	if s.fields = s.parquet.Fields(); hasIDs(s.fields) {
		return nil
	}
	mapping, err := r.getNameMapping()
	if err != nil {
		return err
	}
	if mapping != nil {
		s.fields = withMappedIDs(s.fields, mapping, nil)
		return nil
	}
	s.fields, err = withPositionalIDs(s.fields)
	return s.wrapError(err)
}

// EstimateScanMemory returns the usual memory of Rows, from metadata alone. The caller reserves it.
func EstimateScanMemory(s Selection) int {
	const compressionRatio, bytesPerRow, bytesPerColumn, batchBytes, maxBytes = 4, 1 << 10, 2 << 20, 4 << 20, 56 << 20
	file := s.Task.File
	// Metadata has no uncompressed size, and repetitive rows can exceed any usual ratio.
	wholeFileBytes := max(compressionRatio*min(file.Size, maxBytes), bytesPerRow*min(file.RowCount, maxBytes))
	return int(min(wholeFileBytes, batchBytes+bytesPerColumn*int64(s.Schema.NumFields()), maxBytes))
}

func (s *sourceFile) close() { s.stored.Close() }

// wrapError adds the file's path. It drops errkind.Invalid, because a corrupt file of the
// table is not bad input from the caller.
func (s *sourceFile) wrapError(err error) error {
	switch {
	case err == nil:
		return nil
	case errkind.GetKind(err) == errkind.Invalid:
		return fmt.Errorf("%s: %v", s.file.Path, err)
	}
	return fmt.Errorf("%s: %w", s.file.Path, err)
}

func hasIDs(fields []parquet.Field) bool {
	return slices.ContainsFunc(fields, func(f parquet.Field) bool { return f.ID != parquet.NoFieldID || hasIDs(f.Children) })
}

func parseNameMapping(encoded string) (iceberg.NameMapping, error) {
	if encoded == "" {
		return nil, nil
	}
	var mapping iceberg.NameMapping
	if err := json.Unmarshal([]byte(encoded), &mapping); err != nil {
		return nil, fmt.Errorf("the table property %s is not a name mapping: %w", table.DefaultNameMappingKey, err)
	}
	return mapping, nil
}

// withMappedIDs gives ids to the children of a value of type parent.
func withMappedIDs(fields []parquet.Field, mapping []iceberg.MappedField, parent iceberg.Type) []parquet.Field {
	byName := map[string]*iceberg.MappedField{}
	for i := range mapping {
		for _, name := range mapping[i].Names {
			byName[name] = &mapping[i]
		}
	}
	fields = slices.Clone(fields)
	for i := range fields {
		f := &fields[i]
		name := f.Name
		switch parent.(type) {
		case *iceberg.ListType:
			name = "element"
		case *iceberg.MapType:
			name = []string{"key", "value"}[i]
		}
		if mapped, ok := byName[name]; ok {
			f.ID, f.Children = mapped.ID(), withMappedIDs(f.Children, mapped.Fields, f.Type)
		}
	}
	return fields
}

// withPositionalIDs numbers the columns from 1, as Java does with a file that
// has neither ids nor a name mapping.
func withPositionalIDs(fields []parquet.Field) ([]parquet.Field, error) {
	fields = slices.Clone(fields)
	for i := range fields {
		if len(fields[i].Children) > 0 {
			return nil, errkind.Unsupported.Errorf("the nested column %q has no field ids, and the table has no %s", fields[i].Name, table.DefaultNameMappingKey)
		}
		fields[i].ID = i + 1
	}
	return fields, nil
}
