package datafile

import "encoding/binary"

// ColumnStats is what a manifest records about one column of a file.
type ColumnStats struct {
	ID int
	// A count is -1 if it is unknown. ValueCount includes nulls and NaNs.
	Size, ValueCount, NullCount, NaNCount int64
	// A bound is in Iceberg's binary form, and nil when it is unknown.
	Lower, Upper []byte
}

// Stats is the encoded ColumnStats of a file. They are decoded on demand, because a table can have millions of files and most
// statistics are never read. The zero Stats is empty.
type Stats []byte

// Append adds a column, as the built-in append does.
func (s Stats) Append(c *ColumnStats) Stats {
	for _, n := range [...]int64{int64(c.ID), c.Size, c.ValueCount, c.NullCount, c.NaNCount} {
		s = binary.AppendUvarint(s, uint64(n+1))
	}
	return appendBound(appendBound(s, c.Lower), c.Upper)
}

func appendBound(s Stats, bound []byte) Stats {
	if bound == nil {
		return append(s, 0)
	}
	return append(binary.AppendUvarint(s, uint64(len(bound))+1), bound...)
}

// FindColumn returns the statistics of column id. The bounds alias s.
func (s Stats) FindColumn(id int) (ColumnStats, bool) {
	for len(s) > 0 {
		if c := s.readColumn(); c.ID == id {
			return c, true
		}
	}
	return ColumnStats{}, false
}

// AppendAll appends the columns in the order in which they were packed.
func (s Stats) AppendAll(columns []ColumnStats) []ColumnStats {
	for len(s) > 0 {
		columns = append(columns, s.readColumn())
	}
	return columns
}

func (s *Stats) readColumn() ColumnStats {
	return ColumnStats{
		ID:   int(s.readCount()),
		Size: s.readCount(), ValueCount: s.readCount(), NullCount: s.readCount(), NaNCount: s.readCount(),
		Lower: s.readBound(), Upper: s.readBound(),
	}
}

func (s *Stats) readCount() int64 {
	n, size := binary.Uvarint(*s)
	*s = (*s)[size:]
	return int64(n) - 1
}

func (s *Stats) readBound() []byte {
	n := s.readCount()
	if n < 0 {
		return nil
	}
	bound := (*s)[:n:n]
	*s = (*s)[n:]
	return bound
}
