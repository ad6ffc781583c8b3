package partition

import (
	"slices"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
)

// maxCachedGroups bounds a Grouper's memory. Above it, the cache is cleared.
const maxCachedGroups = 1 << 17

// Group is the rows of one batch that share their partition values.
type Group struct {
	// Key is EncodeKey(Values).
	Key string
	// Values has one value for each field. Callers may retain it but must not modify it.
	Values []batch.Value
	// Rows are in ascending order, and valid until the next call of Group.
	Rows []int32
}

// Grouper sorts rows by partition. It is not safe for concurrent use.
//
// It processes one column at a time. Each row has the id of its distinct tuple of the fields so far, and each field
// refines that id with one hash probe. Ids persist across batches, so only the first row of a partition allocates.
type Grouper struct {
	schema      *iceberg.Schema
	fields      []Field
	transforms  []compiledTransform
	idTables    []idTable // one for each field
	sources     []*batch.Vector
	transformed transformedColumn

	cachedGroups []Group // by final id
	cursors      []int32 // by final id; zero between calls
	rowIDs       []int32 // by row
	batchIDs     []int32
	rows         []int32
	groups       []Group
}

func NewGrouper(schema *iceberg.Schema, fields []Field) (*Grouper, error) {
	g := &Grouper{
		schema:     schema,
		fields:     fields,
		transforms: make([]compiledTransform, len(fields)),
		idTables:   make([]idTable, len(fields)),
		sources:    make([]*batch.Vector, len(fields)),
	}
	for i, f := range fields {
		var err error
		if g.transforms[i], err = f.compile(); err != nil {
			return nil, err
		}
	}
	return g, nil
}

// Group returns the groups of b in the order of their first rows. The result is
// valid until the next call.
func (g *Grouper) Group(b *batch.Batch) ([]Group, error) {
	if b.Len == 0 {
		return nil, nil
	}
	if len(g.cachedGroups) > maxCachedGroups {
		clear(g.idTables)
		g.cachedGroups, g.cursors = nil, nil
	}
	g.rowIDs = slices.Grow(g.rowIDs[:0], b.Len)[:b.Len]
	clear(g.rowIDs)
	for i, t := range g.transforms {
		if t.op == opVoid {
			continue
		}
		var err error
		if g.sources[i], err = g.fields[i].findSourceColumn(g.schema, b); err != nil {
			return nil, err
		}
		g.transformed.compute(t, g.sources[i])
		g.idTables[i].refineIDs(g.rowIDs, &g.transformed)
	}
	return g.sortRows(), nil
}

// sortRows is a counting sort of the rows by id.
func (g *Grouper) sortRows() []Group {
	g.batchIDs = g.batchIDs[:0]
	for row, id := range g.rowIDs {
		if int(id) == len(g.cursors) {
			g.cacheGroup(row)
		}
		if g.cursors[id] == 0 {
			g.batchIDs = append(g.batchIDs, id)
		}
		g.cursors[id]++
	}
	g.rows = slices.Grow(g.rows[:0], len(g.rowIDs))[:len(g.rowIDs)]
	g.groups = g.groups[:0]
	start := int32(0)
	for _, id := range g.batchIDs {
		end := start + g.cursors[id]
		group := g.cachedGroups[id]
		group.Rows = g.rows[start:end:end]
		g.groups = append(g.groups, group)
		g.cursors[id], start = start, end
	}
	rows, cursors := g.rows, g.cursors
	for row, id := range g.rowIDs {
		rows[cursors[id]] = int32(row)
		cursors[id]++
	}
	for _, id := range g.batchIDs {
		cursors[id] = 0
	}
	return g.groups
}

// cacheGroup records the partition that first occurs in row.
func (g *Grouper) cacheGroup(row int) {
	values := make([]batch.Value, len(g.fields))
	for i, t := range g.transforms {
		if t.op != opVoid {
			values[i] = t.apply(g.sources[i].Value(row))
		}
	}
	g.cachedGroups = append(g.cachedGroups, Group{Key: EncodeKey(values), Values: values})
	g.cursors = append(g.cursors, 0)
}

// EncodeKey returns a map key for a partition tuple.
func EncodeKey(values []batch.Value) string {
	return string(AppendKey(make([]byte, 0, 64), values))
}

// AppendKey appends the bytes of EncodeKey(values).
func AppendKey(dst []byte, values []batch.Value) []byte {
	for _, v := range values {
		dst = v.AppendKey(dst)
	}
	return dst
}
