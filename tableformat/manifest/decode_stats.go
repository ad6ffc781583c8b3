package manifest

import (
	"icefs/tableformat/datafile"
	"icefs/tableformat/format/avro"
)

// statsDecoder merges the six statistics maps of an entry by column id.
type statsDecoder struct {
	// columns has every column of the segment so far. Most entries repeat them in the same order.
	columns   []datafile.ColumnStats
	indexByID map[int]int
}

func newUnknownColumn(id int) datafile.ColumnStats {
	return datafile.ColumnStats{ID: id, Size: -1, ValueCount: -1, NullCount: -1, NaNCount: -1}
}

func (s *statsDecoder) readColumnMap(c *avro.Cursor, t *avro.Type, statistic int) {
	value := avro.Long
	if statistic == idLowerBounds || statistic == idUpperBounds {
		value = avro.Bytes
	}
	if t.Kind != avro.Array || len(t.Items.Fields) != 2 ||
		t.Items.Fields[0].Type.Kind != avro.Long || t.Items.Fields[1].Type.Kind != value {
		c.SkipValue(t) // Statistics are optional, so a nonstandard type only disables pruning.
		return
	}
	index := 0
	for n := c.ReadItemCount(); n > 0; n = c.ReadItemCount() {
		for range n {
			if id := c.ReadInt(); index >= len(s.columns) || s.columns[index].ID != id {
				index = s.getOrAddColumn(id)
			}
			switch column := &s.columns[index]; statistic {
			case idColumnSizes:
				column.Size = c.ReadLong()
			case idValueCounts:
				column.ValueCount = c.ReadLong()
			case idNullCounts:
				column.NullCount = c.ReadLong()
			case idNaNCounts:
				column.NaNCount = c.ReadLong()
			case idLowerBounds:
				column.Lower = c.ReadBytes()
			default:
				column.Upper = c.ReadBytes()
			}
			index++
		}
	}
}

func (s *statsDecoder) getOrAddColumn(id int) int {
	index, ok := s.indexByID[id]
	if !ok {
		index = len(s.columns)
		s.indexByID[id], s.columns = index, append(s.columns, newUnknownColumn(id))
	}
	return index
}

// flushColumns appends the current entry's statistics to dst, and resets them.
func (s *statsDecoder) flushColumns(dst datafile.Stats) datafile.Stats {
	for i := range s.columns {
		c := &s.columns[i]
		if max(c.Size, c.ValueCount, c.NullCount, c.NaNCount) >= 0 || c.Lower != nil || c.Upper != nil {
			dst = dst.Append(c)
		}
		*c = newUnknownColumn(c.ID)
	}
	return dst
}
