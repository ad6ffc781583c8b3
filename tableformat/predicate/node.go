package predicate

import (
	"sync"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/format/text"
	"icefs/tableformat/partition"
)

// node is a leaf, or the AND or OR of its children. An empty AND is true, and an empty OR is false.
type node struct {
	leaf     *leaf
	isOr     bool
	children []node
}

// leaf matches the rows in which a column has one of a set of values.
type leaf struct {
	column partition.Field
	// valueType is the type of values. It differs from the column's if a string column is cast for the comparison.
	valueType iceberg.Type
	values    valueSet

	// compile sets these:
	castParser *text.Parser // nil without a cast
	keys       []int64      // the boundaries of values, for a layout of at most 64 bits

	bucketsByCount sync.Map // int to []int64; see listBuckets
}

func newConstant(value bool) node { return node{isOr: !value} }

func newLeaf(column partition.Field, valueType iceberg.Type, values valueSet) node {
	if len(values.boundaries) == 0 && values.hasNull == values.hasMinimum {
		return newConstant(values.hasNull)
	}
	return node{leaf: &leaf{column: column, valueType: valueType, values: values}}
}

func (n node) isConstant(value bool) bool {
	return n.leaf == nil && len(n.children) == 0 && n.isOr != value
}

func (n node) forEachLeaf(visit func(*leaf)) {
	if n.leaf != nil {
		visit(n.leaf)
	}
	for _, child := range n.children {
		child.forEachLeaf(visit)
	}
}

// combineNodes returns the OR or the AND of operands. It merges the leaves of each column, so that a long chain
// costs one search for each row, and file statistics can decide `a < 1 OR a >= 1`.
func combineNodes(isOr bool, operands []node) node {
	type leafKey struct {
		id        int
		valueType string
	}
	var (
		keys        []leafKey
		leavesByKey = map[leafKey][]*leaf{}
		branches    []node
	)
	for _, operand := range operands {
		flattened := []node{operand}
		if operand.leaf == nil && operand.isOr == isOr {
			flattened = operand.children
		}
		for _, n := range flattened {
			if n.leaf == nil {
				branches = append(branches, n)
				continue
			}
			key := leafKey{n.leaf.column.SourceID, n.leaf.valueType.Type()}
			if leavesByKey[key] == nil {
				keys = append(keys, key)
			}
			leavesByKey[key] = append(leavesByKey[key], n.leaf)
		}
	}
	var candidates []node
	for _, key := range keys {
		leaves := leavesByKey[key]
		sets := make([]valueSet, len(leaves))
		for i, l := range leaves {
			sets[i] = l.values
		}
		candidates = append(candidates, newLeaf(leaves[0].column, leaves[0].valueType, combineSets(isOr, sets)))
	}
	result := node{isOr: isOr}
	for _, candidate := range append(candidates, branches...) {
		if candidate.isConstant(isOr) {
			return candidate
		}
		if !candidate.isConstant(!isOr) {
			result.children = append(result.children, candidate)
		}
	}
	if len(result.children) == 1 {
		return result.children[0]
	}
	return result
}
