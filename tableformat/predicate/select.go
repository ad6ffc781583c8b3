package predicate

import (
	"fmt"
	"math"
	"slices"
	"sort"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
)

// Select returns the indexes of the matching rows of b in ascending order. schema describes b, and must have
// the columns of Fields. Select reuses the memory of dst, and is safe for concurrent use.
func (p Predicate) Select(schema *iceberg.Schema, b *batch.Batch, dst []int32) ([]int32, error) {
	rows := slices.Grow(dst[:0], b.Len)[:b.Len]
	for i := range rows {
		rows[i] = int32(i)
	}
	e := evaluator{schema: schema, batch: b, vectorsByID: map[int]*batch.Vector{}}
	rows = e.filterRows(p.root, rows, true)
	return rows, e.err
}

// evaluator evaluates the nodes of a predicate on one batch.
type evaluator struct {
	schema      *iceberg.Schema
	batch       *batch.Batch
	vectorsByID map[int]*batch.Vector
	freeBuffers [][]int32
	err         error
}

// filterRows keeps, in place, the rows for which n has the value expected.
func (e *evaluator) filterRows(n node, rows []int32, expected bool) []int32 {
	switch {
	case len(rows) == 0:
		return rows
	case n.leaf != nil:
		return e.filterByLeaf(n.leaf, rows, expected)
	case n.isOr != expected:
		for _, child := range n.children {
			rows = e.filterRows(child, rows, expected)
		}
		return rows
	}
	var buffer []int32
	if last := len(e.freeBuffers) - 1; last >= 0 {
		buffer, e.freeBuffers = e.freeBuffers[last], e.freeBuffers[:last]
	}
	excluded := e.filterRows(n, append(buffer[:0], rows...), !expected)
	e.freeBuffers = append(e.freeBuffers, excluded)
	kept := rows[:0]
	for _, row := range rows {
		if len(excluded) > 0 && excluded[0] == row {
			excluded = excluded[1:]
		} else {
			kept = append(kept, row)
		}
	}
	return kept
}

func (e *evaluator) filterByLeaf(l *leaf, rows []int32, expected bool) []int32 {
	v, isCached := e.vectorsByID[l.column.SourceID]
	if !isCached {
		v = e.batch.FindLeaf(e.schema, l.column.SourceID)
		e.vectorsByID[l.column.SourceID] = v
	}
	// A projected struct has fewer fields than the schema's, and its layout is irrelevant to a null test.
	if v == nil || len(l.values.boundaries) > 0 && !v.Type.Equals(l.column.Source) {
		e.err = fmt.Errorf("the batch has no column %q (id %d) of type %s for the predicate", l.column.Name, l.column.SourceID, l.column.Source)
		return rows[:0]
	}
	if l.castParser != nil {
		v = l.castStrings(v)
	}
	values := l.values
	f := rowFilter{nulls: v.Nulls, keepsNull: values.hasNull == expected}
	if values.hasMinimum == expected {
		f.minimumParity = 1
	}
	switch layout := batch.GetLayout(v.Type); {
	case len(values.boundaries) == 0:
		return f.filterBySegment(rows, func(int32) int { return 0 })
	case layout == batch.LayoutInt32:
		return filterIntegers(f, rows, v.Int32, l.keys)
	case layout == batch.LayoutInt64:
		return filterIntegers(f, rows, v.Int64, l.keys)
	case layout == batch.LayoutFloat32:
		return f.filterBySegment(rows, func(row int32) int { return countKeys(l.keys, getFloatKey(float64(v.Float32[row]))) })
	case layout == batch.LayoutFloat64:
		return f.filterBySegment(rows, func(row int32) int { return countKeys(l.keys, getFloatKey(v.Float64[row])) })
	case isDecimal(v.Type):
		return f.filterBySegment(rows, func(row int32) int { return values.countBoundaries(v.Value(int(row))) })
	}
	return f.filterBySegment(rows, func(row int32) int {
		value := v.BytesAt(int(row))
		return sort.Search(len(values.boundaries), func(i int) bool { return values.boundaries[i].Bytes() > string(value) })
	})
}

// rowFilter decides a row from its segment, which is the number of boundaries that are at most its value.
type rowFilter struct {
	nulls     []bool
	keepsNull bool
	// minimumParity is 1 if the even segments are kept, and 0 if the odd ones are.
	minimumParity int
}

// countKept returns 1 if the row is kept, and otherwise 0. Callers add it to an index, because a branch would be mispredicted.
func (f rowFilter) countKept(row int32, segment int) int {
	if len(f.nulls) > 0 && f.nulls[row] {
		return toInt(f.keepsNull)
	}
	return (segment ^ f.minimumParity) & 1
}

func (f rowFilter) filterBySegment(rows []int32, getSegment func(row int32) int) []int32 {
	count := 0
	for _, row := range rows {
		rows[count] = row
		count += f.countKept(row, getSegment(row))
	}
	return rows[:count]
}

func filterIntegers[T int32 | int64](f rowFilter, rows []int32, values []T, keys []int64) []int32 {
	count := 0
	for _, row := range rows {
		rows[count] = row
		count += f.countKept(row, countKeys(keys, int64(values[row])))
	}
	return rows[:count]
}

// countKeys returns the number of keys that are at most value. keys is sorted.
func countKeys(keys []int64, value int64) int {
	count := 0
	for length := len(keys); length > 0; length /= 2 {
		count += (length - length/2) & -toInt(keys[count+length/2] <= value)
	}
	return count
}

func toInt(b bool) int {
	if b {
		return 1
	}
	return 0
}

// getFloatKey maps floats to integers in the order of batch.Compare.
func getFloatKey(f float64) int64 {
	if math.IsNaN(f) {
		return math.MaxInt64
	}
	bits := int64(math.Float64bits(f))
	return bits ^ int64(uint64(bits>>63)>>1)
}

// compile prepares the leaf for evaluation.
func (l *leaf) compile() {
	if !l.valueType.Equals(l.column.Source) {
		l.castParser = text.NewParser(iceberg.NestedField{Type: l.valueType}, text.Options{})
	}
	if batch.GetLayout(l.valueType) == batch.LayoutBytes {
		return
	}
	for _, boundary := range l.values.boundaries {
		key := boundary.Int()
		if isFloat(l.valueType) {
			key = getFloatKey(boundary.Float())
		} else if hi, _ := boundary.Decimal(); hi != key>>63 {
			key = math.MaxInt64 ^ hi>>63 // Saturation is exact, because no decimal of 18 digits is near these limits.
		}
		l.keys = append(l.keys, key)
	}
}

// castStrings converts a string column to the leaf's valueType. An invalid value becomes null, as in Spark's try_cast.
func (l *leaf) castStrings(source *batch.Vector) *batch.Vector {
	result, isDate := batch.NewVector(l.valueType), l.valueType.Equals(iceberg.PrimitiveTypes.Date)
	for row := range source.Len {
		value := source.BytesAt(row)
		if isDate && len(value) > len("2021-03-04") {
			value = []byte(trimTimeOfDay(string(value)))
		}
		if source.IsNull(row) || l.castParser.Append(result, value) != nil {
			result.Truncate(row)
			result.AppendNull()
		}
	}
	return result
}
