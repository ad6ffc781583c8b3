package scan

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"

	"icefs/cache"
	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/partition"
)

// Selection specifies the rows and columns to show of one data file.
type Selection struct {
	Task datafile.Task
	// Schema gives the columns' names, order and types.
	Schema *iceberg.Schema
	// Filter selects rows. It may have terms that the file's metadata already decides.
	Filter partition.Filter
	// OmittedFieldIDs are the ids of top-level columns to leave out, unless none would
	// remain: readers refuse a file without columns.
	OmittedFieldIDs []int
	// directoryFilter is Filter before simplifyFilter: the directory of the request.
	directoryFilter partition.Filter
}

// GetContentKey identifies a selection's content, from metadata alone.
func (r *Reader) GetContentKey(s Selection) string {
	k := make(keyBuilder, 0, 512).addFile(s.Task.File).addString(r.mappingJSON)
	k = append(k, hashSchema(s.Schema)...)

	// The order of delete files changes when manifests are merged.
	deletes := make([][]byte, len(s.Task.Deletes))
	for i, f := range s.Task.Deletes {
		deletes[i] = keyBuilder(nil).addString(f.Path).addInt(f.ContentOffset)
	}
	slices.SortFunc(deletes, bytes.Compare)
	k = append(k.addInt(int64(len(deletes))), bytes.Join(deletes, nil)...)

	k = k.addFilter(s.Filter)
	for _, id := range s.OmittedFieldIDs {
		k = k.addInt(int64(id))
	}
	return k.hash()
}

// listOutputFields returns the top-level fields that are not omitted.
func (s Selection) listOutputFields() []iceberg.NestedField {
	fields := slices.DeleteFunc(s.Schema.Fields(), func(f iceberg.NestedField) bool { return slices.Contains(s.OmittedFieldIDs, f.ID) })
	if len(fields) == 0 {
		return s.Schema.Fields()
	}
	return fields
}

// simplifyFilter removes the terms that the metadata proves for every row, and sorts the
// others, so that all paths to a split have one cache key.
func (r *Reader) simplifyFilter(s Selection) (Selection, error) {
	spec, err := r.getSpec(s.Task.File)
	if err != nil {
		return s, err
	}
	s.directoryFilter = s.Filter
	s.Filter = slices.DeleteFunc(slices.Clone(s.Filter), func(term partition.Term) bool {
		return s.Task.File.Match(spec, partition.Filter{term}) == datafile.MatchAll
	})
	slices.SortFunc(s.Filter, func(a, b partition.Term) int { return compareFields(a.Field, b.Field) })
	return s, nil
}

func compareFields(a, b partition.Field) int {
	return cmp.Or(cmp.Compare(a.SourceID, b.SourceID), cmp.Compare(a.Transform.String(), b.Transform.String()))
}

// keyBuilder is a sequence of self-delimiting parts, to be hashed.
type keyBuilder []byte

func (k keyBuilder) addInt(n int64) keyBuilder     { return binary.AppendVarint(k, n) }
func (k keyBuilder) addString(s string) keyBuilder { return append(k.addInt(int64(len(s))), s...) }

func (k keyBuilder) addValues(values []batch.Value) keyBuilder {
	return partition.AppendKey(k.addInt(int64(len(values))), values)
}

// addFile includes the partition, because a path can be registered again in another.
func (k keyBuilder) addFile(f *datafile.File) keyBuilder {
	return k.addString(f.Path).addInt(f.Size).addInt(f.RowCount).addInt(int64(f.SpecID)).addValues(f.Partition)
}

func (k keyBuilder) addField(f partition.Field) keyBuilder {
	return k.addInt(int64(f.SourceID)).addString(f.Transform.String())
}

func (k keyBuilder) addFilter(f partition.Filter) keyBuilder {
	k = k.addInt(int64(len(f)))
	for _, term := range f {
		k = term.Value.AppendKey(k.addField(term.Field))
	}
	return k
}

// addColumns leaves out what does not show in a file: comments and write defaults.
func (k keyBuilder) addColumns(fields []iceberg.NestedField) keyBuilder {
	k = k.addInt(int64(len(fields)))
	for _, f := range fields {
		k = k.addInt(int64(f.ID)).addString(f.Name).addString(fmt.Sprintf("%t %#v", f.Required, f.InitialDefault))
		if nested, ok := f.Type.(iceberg.NestedType); ok {
			k = k.addString(f.Type.Type()).addColumns(nested.Fields())
		} else {
			k = k.addString(f.Type.String())
		}
	}
	return k
}

func (k keyBuilder) hash() string {
	sum := sha256.Sum256(k)
	return hex.EncodeToString(sum[:16])
}

// schemaHashes avoids hashing the schema again for each file of a listing.
var schemaHashes = cache.NewLRU[*iceberg.Schema](256, func(string) int64 { return 1 })

func hashSchema(schema *iceberg.Schema) string {
	sum, ok := schemaHashes.Get(schema)
	if !ok {
		sum = keyBuilder(nil).addColumns(schema.Fields()).hash()
		schemaHashes.Put(schema, sum)
	}
	return sum
}
