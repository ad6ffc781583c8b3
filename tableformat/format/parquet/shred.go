package parquet

import (
	"slices"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

// columnLevels is the definition and repetition levels of a schema node during shredding. It has an entry for each value, null and
// empty list.
type columnLevels struct {
	count int
	// definitions is nil if every entry is a non-null row.
	definitions []uint8
	// repetitions is nil outside lists.
	repetitions []uint8
	// rows has the row in the current vector of each entry that is defined at its level. It is nil if definitions is nil.
	rows []int32
}

// shredder flattens nested vectors into leaf columns with levels.
type shredder struct {
	// Buffers for each depth, since siblings share their parent's levels.
	buffers       []columnLevels
	nonNullValues batch.Vector
}

// A leafVisitor receives the levels and the non-null values of a leaf.
type leafVisitor func(l *leafColumn, levels columnLevels, values *batch.Vector) error

func (s *shredder) shredColumn(n *schemaNode, v *batch.Vector, visit leafVisitor) error {
	return s.shredNode(n, v, columnLevels{count: v.Len}, 0, visit)
}

func (s *shredder) shredNode(n *schemaNode, v *batch.Vector, in columnLevels, depth int, visit leafVisitor) error {
	for len(s.buffers) < depth+2 {
		s.buffers = append(s.buffers, columnLevels{})
	}
	parentLevel := n.definitionLevel - uint8(boolToInt(!n.Required))
	if in.definitions != nil || slices.Contains(v.Nulls, true) {
		present := len(in.rows)
		if in.definitions == nil {
			present = in.count
		}
		in = applyNulls(&s.buffers[depth], in, v, parentLevel, n.definitionLevel)
		if n.Required && len(in.rows) < present {
			return errkind.Invalid.Errorf("column %q is required, but a row has no value for it", n.dottedName)
		}
	}
	if n.leaf != nil {
		return visit(n.leaf, in, s.gatherNonNull(v, in))
	}
	if batch.GetLayout(n.Type) == batch.LayoutList {
		in = expandLists(&s.buffers[depth+1], in, v.Offsets, n)
	}
	for i, child := range n.children {
		if err := s.shredNode(child, v.Children[i], in, depth+2, visit); err != nil {
			return err
		}
	}
	return nil
}

// applyNulls leaves the entries whose row in v is null at parentLevel, and raises the others to present.
func applyNulls(out *columnLevels, in columnLevels, v *batch.Vector, parentLevel, present uint8) columnLevels {
	out.count, out.repetitions = in.count, in.repetitions
	out.definitions = resize(out.definitions, in.count+1)[:in.count]
	definitions, rows, kept := out.definitions, resize(out.rows, in.count), 0
	if in.definitions == nil {
		for i, null := range v.Nulls {
			definitions[i] = present - uint8(boolToInt(null))
			rows[kept] = int32(i)
			kept += 1 - boolToInt(null)
		}
	} else {
		next := 0
		for i, definition := range in.definitions {
			if definition == parentLevel {
				if row := in.rows[next]; !v.IsNull(int(row)) {
					definition, rows[kept] = present, row
					kept++
				}
				next++
			}
			definitions[i] = definition
		}
	}
	out.rows = rows[:kept]
	return *out
}

// expandLists replaces each entry that has a list with one for each of its elements.
func expandLists(out *columnLevels, in columnLevels, offsets []uint32, list *schemaNode) columnLevels {
	definitions, repetitions, rows := resize(out.definitions, 1)[:0], resize(out.repetitions, 1)[:0], out.rows[:0]
	next := 0
	for i := range in.count {
		definition, repetition, row := list.definitionLevel, uint8(0), i
		if in.repetitions != nil {
			repetition = in.repetitions[i]
		}
		if in.definitions != nil {
			if definition = in.definitions[i]; definition == list.definitionLevel {
				row = int(in.rows[next])
				next++
			}
		}
		if definition < list.definitionLevel || offsets[row] == offsets[row+1] {
			definitions, repetitions = append(definitions, definition), append(repetitions, repetition)
			continue
		}
		for element := offsets[row]; element < offsets[row+1]; element++ {
			definitions, repetitions = append(definitions, definition+1), append(repetitions, repetition)
			rows, repetition = append(rows, int32(element)), list.repetitionLevel+1
		}
	}
	*out = columnLevels{count: len(definitions), definitions: definitions, repetitions: repetitions, rows: rows}
	return *out
}

// gatherNonNull returns the values of v that have an entry in in. The result's Nulls must be ignored.
func (s *shredder) gatherNonNull(v *batch.Vector, in columnLevels) *batch.Vector {
	if in.definitions == nil || len(in.rows) == v.Len {
		return v
	}
	gatherValues(&s.nonNullValues, v, in.rows)
	return &s.nonNullValues
}

// gatherValues sets dst, including its type, to the values of the given rows of the leaf v.
func gatherValues(dst, v *batch.Vector, rows []int32) {
	source := *v
	source.Nulls = nil
	dst.Type, dst.Offsets = v.Type, append(dst.Offsets[:0], 0)
	dst.Reset()
	dst.AppendRows(&source, rows)
}
