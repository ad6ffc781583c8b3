package parquet

import (
	"bytes"
	"errors"
	"runtime/metrics"
	"slices"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/batch/batchtest"
	"icefs/test/must"
)

func getAllocatedBytes() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// corruptBytes changes a few bytes, often into the start of a huge number.
func corruptBytes(s *batchtest.Generator, file []byte) []byte {
	file = slices.Clone(file)
	for range 1 + s.IntN(2) {
		copy(file[s.IntN(len(file)):], batchtest.Pick(s, []byte{byte(s.Uint32())}, []byte{0}, []byte{0xfe, 0xff, 0xff, 0xff, 0x07}))
	}
	return file
}

func TestDamagedFileFailsWithBoundedAllocation(t *testing.T) {
	s := batchtest.NewGenerator(0)
	var files [][]byte
	forEachEncodedFile(100, func(_ string, file []byte, _ []string) { files = append(files, file) })
	for range 20 {
		schema := s.GenerateSchema(2)
		file, _ := writeFile(t, schema, Options{}, s.GenerateBatch(schema, 70))
		files = append(files, file)
	}
	for i, file := range files {
		for range 150 {
			before := getAllocatedBytes()
			_, err := readFile(corruptBytes(s, file))
			if err != nil && (errkind.GetKind(err) == "" || strings.Contains(err.Error(), "internal error")) {
				t.Fatalf("file %d: %v", i, err)
			}
			if cost := getAllocatedBytes() - before; cost > 64<<20 {
				t.Fatalf("file %d: %d bytes were allocated: %v", i, cost, err)
			}
		}
	}
}

func TestBitFlipInPageNeverChangesRows(t *testing.T) {
	s := batchtest.NewGenerator(3)
	schema := s.GenerateSchema(0)
	b := s.GenerateBatch(schema, 80)
	file, _ := writeFile(t, schema, Options{Codec: "none"}, b)
	for at := range must.Get(openBytes(file)).FooterOffset() {
		changed := slices.Clone(file)
		changed[at] ^= 0x10
		if rows, err := readFile(changed); err == nil && !slices.Equal(rows, batchtest.FormatRows(b)) {
			t.Fatalf("a change at byte %d gave other rows", at)
		}
	}
}

func TestTruncatedFileIsRejected(t *testing.T) {
	schema, b := newColumnBatch(iceberg.Int32Type{}, batch.Int(1), batch.Int(2))
	file, _ := writeFile(t, schema, Options{}, b)
	for size := range file {
		if _, err := readFile(file[:size]); !errors.Is(err, errkind.Invalid) {
			t.Fatalf("%d of %d bytes: %v", size, len(file), err)
		}
	}
	if _, err := Open(t.Context(), bytes.NewReader(file), int64(len(file))+1); !errors.Is(err, errkind.Invalid) {
		t.Errorf("a file shorter than recorded: %v", err)
	}
}

func TestWrongFooterRowCountIsRejected(t *testing.T) {
	schema, b := newColumnBatch(iceberg.Int32Type{}, batch.Int(1), batch.Int(2))
	file, _ := writeFile(t, schema, Options{}, b)
	for _, rows := range []int64{1, 3} {
		r := must.Get(openBytes(file))
		meta := r.Metadata()
		meta.NumRows, meta.RowGroups[0].NumRows = rows, rows
		if _, err := readFile(append(slices.Clone(file[:r.FooterOffset()]), must.Get(EncodeFooter(meta))...)); !errors.Is(err, errkind.Invalid) {
			t.Errorf("%d rows: %v", rows, err)
		}
	}
}

func FuzzReader(f *testing.F) {
	forEachEncodedFile(40, func(_ string, file []byte, _ []string) { f.Add(file) })
	f.Fuzz(func(t *testing.T, file []byte) {
		r, err := openBytes(file)
		if err == nil && r.Metadata().NumRows < 1e6 {
			_, err = readRows(r, r.Fields())
		}
		if err != nil && errkind.GetKind(err) == "" {
			t.Fatal(err)
		}
	})
}
