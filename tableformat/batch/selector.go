package batch

// Selector copies rows into one reused batch. The zero value is ready, for batches of one schema.
type Selector struct{ selected *Batch }

// SelectRows returns the given rows of b, which are ascending and distinct. The result is valid until the next call, and may be b.
func (s *Selector) SelectRows(b *Batch, rows []int32) *Batch {
	if len(rows) == b.Len {
		return b
	}
	if s.selected == nil {
		s.selected = b.CloneEmpty()
	}
	s.selected.Reset()
	const minAverageRunLength = 16
	if len(rows) < minAverageRunLength*(b.Len-len(rows)) {
		s.selected.AppendRows(b, rows)
		return s.selected
	}
	// With few omitted rows, copying the runs between them is faster than a gather.
	for start, end := 0, 1; start < len(rows); end++ {
		if end == len(rows) || rows[end] != rows[end-1]+1 {
			s.selected.AppendRange(b, int(rows[start]), int(rows[end-1])+1)
			start = end
		}
	}
	return s.selected
}
