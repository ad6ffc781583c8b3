// Package parquet reads and writes Parquet files, a column at a time, as batch.Vectors.
//
// Writing has two steps, which can run on different cores. An Encoder encodes rows into a RowGroup in memory. A Writer appends
// row groups to a file and writes the footer. Files have version 1 pages with plain and dictionary encodings, which every reader
// supports, and the output is deterministic.
//
// A Reader streams one row group in batches of bounded size, and reads only the requested column chunks. It validates every length
// in a file before allocating.
//
// parquet-go supplies the format structs, Thrift decoding, RLE encoding, bit unpacking, byte stream split decoding, the dictionary
// hash table and some compressors. The benchmarks in *_bench_test.go compare the other parts with parquet-go's.
//
// Numbers are copied between files and memory by casting slices, which requires a little-endian machine.
package parquet

import "icefs/tableformat/base/errkind"

const magic = "PAR1"

func newDamagedError(format string, args ...any) error {
	return errkind.Invalid.Errorf("the Parquet file is damaged: "+format, args...)
}
