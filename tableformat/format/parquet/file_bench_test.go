package parquet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/apache/iceberg-go"
	parquetgo "github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"
	"github.com/parquet-go/parquet-go/compress/zstd"
	"github.com/parquet-go/parquet-go/encoding"
	"github.com/parquet-go/parquet-go/format"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"icefs/tableformat/batch"
	"icefs/test/must"
)

// The benchmarks compare this package with parquet-go on the same input:
//
//	go test ./tableformat/format/parquet -run '^$' -bench . -cpu 1

// compareCPUTime reports the process's CPU time for each function. It alternates them, so that other load affects both equally.
func compareCPUTime(b *testing.B, name string, runIcefs, runLibrary func()) {
	getCPUNanos := func() float64 {
		var now unix.Timespec
		must.Do(unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now))
		return float64(now.Nano())
	}
	b.Run(name, func(b *testing.B) {
		runIcefs()
		runLibrary()
		var icefsNanos, libraryNanos float64
		for b.Loop() {
			start := getCPUNanos()
			runIcefs()
			middle := getCPUNanos()
			runLibrary()
			icefsNanos, libraryNanos = icefsNanos+middle-start, libraryNanos+getCPUNanos()-middle
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(icefsNanos/1000/float64(b.N), "icefs-cpu-µs")
		b.ReportMetric(libraryNanos/icefsNanos, "library/icefs")
	})
}

// compareAllocation reports the heap and stack memory that each function allocates for input.
func compareAllocation(b *testing.B, name string, input []byte, runIcefs, runLibrary func()) {
	measureMiB := func(run func()) float64 {
		var before, after runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&before)
		run()
		runtime.ReadMemStats(&after)
		return float64(after.TotalAlloc-before.TotalAlloc+max(after.StackInuse, before.StackInuse)-before.StackInuse) / (1 << 20)
	}
	b.Run(name, func(b *testing.B) {
		var icefsMiB, libraryMiB float64
		for b.Loop() {
			icefsMiB, libraryMiB = max(icefsMiB, measureMiB(runIcefs)), max(libraryMiB, measureMiB(runLibrary))
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64(len(input)), "input-bytes")
		b.ReportMetric(icefsMiB, "icefs-MiB")
		b.ReportMetric(libraryMiB, "library-MiB")
	})
}

const benchmarkRowCount = 128 << 10

// The columns of benchmarkSchema.
const (
	idColumn = iota
	timeColumn
	priceColumn
	quantityColumn
	cityColumn
	nameColumn
)

var benchmarkSchema = iceberg.NewSchema(0,
	iceberg.NestedField{ID: 1, Name: "ID", Type: iceberg.Int64Type{}},
	iceberg.NestedField{ID: 2, Name: "Time", Type: iceberg.Int64Type{}},
	iceberg.NestedField{ID: 3, Name: "Price", Type: iceberg.Float64Type{}},
	iceberg.NestedField{ID: 4, Name: "Quantity", Type: iceberg.Int64Type{}},
	iceberg.NestedField{ID: 5, Name: "City", Type: iceberg.StringType{}},
	iceberg.NestedField{ID: 6, Name: "Name", Type: iceberg.StringType{}})

// plainRow gives parquet-go the encodings that an Encoder chooses for newBenchmarkRows.
type plainRow struct {
	ID       int64   `parquet:",optional,plain"`
	Time     int64   `parquet:",optional,plain"`
	Price    float64 `parquet:",optional,plain"`
	Quantity int64   `parquet:",optional,dict"`
	City     string  `parquet:",optional,dict"`
	Name     string  `parquet:",optional,plain"`
}

// deltaRow has the encodings of Parquet version 2.
type deltaRow struct {
	ID       int64   `parquet:",optional,delta"`
	Time     int64   `parquet:",optional,delta"`
	Price    float64 `parquet:",optional,split"`
	Quantity int64   `parquet:",optional,dict"`
	City     string  `parquet:",optional,dict"`
	Name     string  `parquet:",optional,delta"`
}

// newBenchmarkRows returns rows of benchmarkSchema. A tenth of the quantities are null.
func newBenchmarkRows(rowCount int) *batch.Batch {
	random, rows := rand.New(rand.NewPCG(1, 2)), batch.New(benchmarkSchema)
	for ; rows.Len < rowCount; rows.Len++ {
		id, quantity := int64(rows.Len+1), batch.Value{}
		if random.IntN(10) > 0 {
			quantity = batch.Int(1 + random.Int64N(100))
		}
		for i, value := range []batch.Value{
			batch.Int(id), batch.Int(1.7e15 + id*1e6 + random.Int64N(1e6)), batch.Float(1 + 1000*random.Float64()), quantity,
			batch.Bytes(fmt.Sprint("city-", random.IntN(1000))), batch.Bytes(fmt.Sprintf("customer-%x", random.Uint64())),
		} {
			rows.Columns[i].AppendValue(value)
		}
	}
	return rows
}

// getLibraryCodec returns parquet-go's codec, at an Encoder's default level for zstd.
func getLibraryCodec(codec format.CompressionCodec) compress.Codec {
	if codec == format.Zstd {
		return &zstd.Codec{Level: zstd.SpeedFastest}
	}
	return parquetgo.LookupCompressionCodec(codec)
}

func appendLibraryValues(dst []parquetgo.Value, v *batch.Vector, columnIndex int) []parquetgo.Value {
	layout := batch.GetLayout(v.Type)
	for i := range v.Len {
		switch {
		case v.IsNull(i):
			dst = append(dst, parquetgo.NullValue().Level(0, 0, columnIndex))
		case layout == batch.LayoutInt64:
			dst = append(dst, parquetgo.Int64Value(v.Int64[i]).Level(0, 1, columnIndex))
		case layout == batch.LayoutFloat64:
			dst = append(dst, parquetgo.DoubleValue(v.Float64[i]).Level(0, 1, columnIndex))
		default:
			dst = append(dst, parquetgo.ByteArrayValue(v.BytesAt(i)).Level(0, 1, columnIndex))
		}
	}
	return dst
}

// newLibraryColumnWriter returns a function that writes rows with parquet-go's column API, in the encodings of Row.
func newLibraryColumnWriter[Row plainRow | deltaRow](codec format.CompressionCodec, rows *batch.Batch) func(io.Writer) {
	w := parquetgo.NewGenericWriter[Row](io.Discard, parquetgo.Compression(getLibraryCodec(codec)), parquetgo.PageBufferSize(defaultPageBytes))
	var values []parquetgo.Value
	return func(output io.Writer) {
		w.Reset(output)
		for i, column := range w.ColumnWriters() {
			values = appendLibraryValues(values[:0], rows.Columns[i], i)
			for from := 0; from < len(values); from += 1024 { // A page can end only between calls.
				must.Get(column.WriteRowValues(values[from:min(from+1024, len(values))]))
			}
		}
		must.Do(w.Close())
	}
}

func BenchmarkWriteFile(b *testing.B) {
	rows := newBenchmarkRows(benchmarkRowCount)
	structs := make([]plainRow, rows.Len)
	for i := range structs {
		c := rows.Columns
		structs[i] = plainRow{c[0].Int64[i], c[1].Int64[i], c[2].Float64[i], c[3].Int64[i], string(c[4].BytesAt(i)), string(c[5].BytesAt(i))}
	}
	for _, codecName := range []string{"zstd", "none"} {
		codec, encoder := codecsByName[codecName], must.Get(NewEncoder(benchmarkSchema, Options{Codec: codecName}))
		var group RowGroup
		write := func() {
			w := encoder.NewWriter(io.Discard)
			must.Do(encoder.EncodeColumns(&group, rows.Len, func(i int) *batch.Vector { return rows.Columns[i] }))
			must.Do(w.Append(&group))
			must.Get(w.Close())
		}
		writeColumns := newLibraryColumnWriter[plainRow](codec, rows)
		compareCPUTime(b, codecName+"/column_api", write, func() { writeColumns(io.Discard) })

		// The conversion of columns to structs is not measured, which favors parquet-go.
		w := parquetgo.NewGenericWriter[plainRow](io.Discard, parquetgo.Compression(getLibraryCodec(codec)), parquetgo.PageBufferSize(defaultPageBytes))
		compareCPUTime(b, codecName+"/struct_api", write, func() {
			w.Reset(io.Discard)
			must.Get(w.Write(structs))
			must.Do(w.Close())
		})
	}
}

func readColumns(file []byte, yield func(columnIndex int, v *batch.Vector)) {
	r := must.Get(openBytes(file))
	must.Do(r.ReadRowGroup(context.Background(), 0, r.Fields(), func(rows *batch.Batch) error {
		for i, v := range rows.Columns {
			yield(i, v)
		}
		return nil
	}))
}

// wrapLibraryValues returns a vector that aliases values.
func wrapLibraryValues(t iceberg.Type, values encoding.Values) *batch.Vector {
	switch batch.GetLayout(t) {
	case batch.LayoutInt64:
		return &batch.Vector{Type: t, Len: len(values.Int64()), Int64: values.Int64()}
	case batch.LayoutFloat64:
		return &batch.Vector{Type: t, Len: len(values.Double()), Float64: values.Double()}
	}
	data, offsets := values.ByteArray()
	return &batch.Vector{Type: t, Len: len(offsets) - 1, Bytes: data, Offsets: offsets}
}

// readColumnsWithLibrary is readColumns with parquet-go's page API. It copies only the pages that have a dictionary or nulls.
func readColumnsWithLibrary(file []byte, buffers *batch.Batch, yield func(columnIndex int, v *batch.Vector)) {
	f := must.Get(parquetgo.OpenFile(bytes.NewReader(file), int64(len(file)), parquetgo.SkipPageIndex(true), parquetgo.SkipBloomFilters(true)))
	for i, chunk := range f.RowGroups()[0].ColumnChunks() {
		pages := chunk.Pages()
		for page, err := pages.ReadPage(); !errors.Is(err, io.EOF); page, err = pages.ReadPage() {
			must.Do(err)
			v, data := buffers.Columns[i], page.Data()
			v.Reset()
			switch {
			case page.Dictionary() != nil:
				v.AppendRows(wrapLibraryValues(v.Type, page.Dictionary().Page().Data()), data.Int32())
			case page.NumNulls() > 0:
				v.AppendRange(wrapLibraryValues(v.Type, data), 0, int(page.NumValues()-page.NumNulls()))
			default:
				v = wrapLibraryValues(v.Type, data)
			}
			if page.NumNulls() > 0 {
				v.Nulls = resize(v.Nulls, int(page.NumValues()))
				for row, level := range page.DefinitionLevels() {
					v.Nulls[row] = level == 0
				}
				insertNullSlots(v, len(v.Nulls))
			}
			yield(i, v)
			parquetgo.Release(page)
		}
		must.Do(pages.Close())
	}
}

func BenchmarkReadFile(b *testing.B) {
	rows, buffers := newBenchmarkRows(benchmarkRowCount), batch.New(benchmarkSchema)
	compareReaders := func(name string, file []byte) {
		readWithIcefs := func(yield func(int, *batch.Vector)) { readColumns(file, yield) }
		readWithLibrary := func(yield func(int, *batch.Vector)) { readColumnsWithLibrary(file, buffers, yield) }
		for _, read := range []func(func(int, *batch.Vector)){readWithIcefs, readWithLibrary} {
			rowCounts := make([]int, len(rows.Columns))
			read(func(i int, v *batch.Vector) {
				rowCounts[i] += v.Len
				require.Equal(b, rows.Columns[i].Value(rowCounts[i]-1), v.Value(v.Len-1))
			})
			require.Equal(b, rows.Len, rowCounts[nameColumn])
		}
		discard := func(int, *batch.Vector) {}
		compareCPUTime(b, name, func() { readWithIcefs(discard) }, func() { readWithLibrary(discard) })
	}
	for _, codecName := range []string{"zstd", "snappy", "none"} {
		file, _ := writeFile(b, benchmarkSchema, Options{Codec: codecName}, rows)
		compareReaders(codecName, file)
	}
	var file bytes.Buffer
	newLibraryColumnWriter[deltaRow](format.Zstd, rows)(&file)
	compareReaders("zstd_delta", file.Bytes())
}
