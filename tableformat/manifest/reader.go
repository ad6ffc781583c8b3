package manifest

import (
	"fmt"
	"slices"
	"sync"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"

	"icefs/tableformat/datafile"
	"icefs/tableformat/partition"
	"icefs/tableformat/storage"
)

// Reader reads and writes the manifests of one version of a table.
// It is safe for concurrent use.
type Reader struct {
	store     *Store
	storage   storage.Storage
	metadata  table.Metadata
	tableUUID uuid.UUID

	// These are memoized, because table.Metadata copies every value that it returns.
	currentSchema func() *iceberg.Schema
	schemaHistory func() []*iceberg.Schema // newest first
	specs         func() map[int]*partition.Spec
}

// NewReader returns the Reader for the table version m. It does no I/O.
func (s *Store) NewReader(files storage.Storage, m table.Metadata) *Reader {
	r := &Reader{store: s, storage: files, metadata: m, tableUUID: m.TableUUID()}
	r.currentSchema = sync.OnceValue(m.CurrentSchema)
	r.schemaHistory = sync.OnceValue(func() []*iceberg.Schema {
		return slices.SortedFunc(slices.Values(m.Schemas()), func(a, b *iceberg.Schema) int { return b.ID - a.ID })
	})
	r.specs = sync.OnceValue(r.bindSpecs)
	return r
}

func (r *Reader) getManifestKey(m *Manifest) fileKey { return fileKey{r.tableUUID, m.Path, m.Length} }

func (r *Reader) bindSpecs() map[int]*partition.Spec {
	specs := map[int]*partition.Spec{}
	for _, unbound := range r.metadata.PartitionSpecs() {
		spec := partition.Bind(unbound, r.currentSchema())
		for i, f := range spec.Fields {
			if f.Source == nil {
				spec.Fields[i].Source = r.findColumnType(f.SourceID)
			}
		}
		specs[spec.ID] = &spec
	}
	return specs
}

// findColumnType returns the type of column id in the newest schema that has it, or nil.
func (r *Reader) findColumnType(id int) iceberg.Type {
	if t, ok := r.currentSchema().FindTypeByID(id); ok {
		return t
	}
	for _, schema := range r.schemaHistory() {
		if t, ok := schema.FindTypeByID(id); ok {
			return t
		}
	}
	return nil
}

// GetSpec returns a partition spec bound to the current schema. A dropped column keeps its last type. The fields are shared: copy
// them before changing them.
func (r *Reader) GetSpec(id int) (partition.Spec, error) {
	if spec, ok := r.specs()[id]; ok {
		return *spec, nil
	}
	return partition.Spec{}, fmt.Errorf("the table's metadata lacks partition spec %d", id)
}

// MayMatch reports whether the partition summaries of m allow rows that satisfy filter.
func (r *Reader) MayMatch(m Manifest, filter partition.Filter) bool {
	spec, ok := r.specs()[m.SpecID]
	if !ok || len(m.Partitions) != len(spec.Fields) {
		return true
	}
	for _, term := range filter {
		for i, field := range spec.Fields {
			if field.SourceID != term.Field.SourceID {
				continue
			}
			s := m.Partitions[i]
			if !datafile.ParseValueRange(field.ResultType(), s.ContainsNull, s.ContainsNaN, s.Lower, s.Upper).MayMatch(field, term) {
				return false
			}
		}
	}
	return true
}
