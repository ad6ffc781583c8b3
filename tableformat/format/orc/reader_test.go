package orc

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/calendar"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/batch/batchtest"
	"icefs/tableformat/format/filefield"
	"icefs/tableformat/format/orc/orctest"
	"icefs/test/must"
)

const startOf2015 = 1420070400

// encodeColumn stores the given rows of v.
func encodeColumn(g *batchtest.Generator, field iceberg.NestedField, v *batch.Vector, rows []int) orctest.Column {
	var isPresent []bool
	for _, row := range rows {
		isPresent = append(isPresent, !v.IsNull(row))
	}
	rows = slices.DeleteFunc(slices.Clone(rows), v.IsNull)
	var c orctest.Column
	if nested, ok := field.Type.(iceberg.NestedType); ok {
		c.Kind = map[string]int{"struct": orctest.Struct, "list": orctest.List, "map": orctest.Map}[nested.Type()]
		if c.Streams = (orctest.Streams{}); c.Kind != orctest.Struct {
			var lengths []uint64
			var items []int
			for _, row := range rows {
				lengths = append(lengths, uint64(v.Offsets[row+1]-v.Offsets[row]))
				for item := v.Offsets[row]; item < v.Offsets[row+1]; item++ {
					items = append(items, int(item))
				}
			}
			rows, c.Streams[orctest.Length] = items, orctest.EncodeUnsigned(lengths...)
		}
		for i, child := range nested.Fields() {
			c.Children = append(c.Children, encodeColumn(g, child, v.Children[i], rows))
		}
	} else {
		var values []batch.Value
		for _, row := range rows {
			values = append(values, v.Value(row))
		}
		c = encodeValues(g, field.Type, values)
	}
	if c.Name, c.Attributes = field.Name, map[string]string{"iceberg.id": strconv.Itoa(field.ID)}; len(v.Nulls) > 0 {
		c.Streams[orctest.Present] = orctest.EncodeBits(isPresent...)
	}
	return c
}

func mapValues[T any](values []batch.Value, convert func(batch.Value) T) (converted []T) {
	for _, value := range values {
		converted = append(converted, convert(value))
	}
	return converted
}

func encodeValues(g *batchtest.Generator, t iceberg.Type, values []batch.Value) orctest.Column {
	c := orctest.Column{Streams: orctest.Streams{}}
	switch t := t.(type) {
	case iceberg.BooleanType:
		c.Streams[orctest.Data] = orctest.EncodeBits(mapValues(values, func(v batch.Value) bool { return v.Int() == 1 })...)
	case iceberg.Float32Type:
		c.Kind = orctest.Float
		c.Streams[orctest.Data] = must.Get(binary.Append(nil, binary.LittleEndian,
			mapValues(values, func(v batch.Value) float32 { return float32(v.Float()) })))
	case iceberg.Float64Type:
		c.Kind = orctest.Double
		c.Streams[orctest.Data] = must.Get(binary.Append(nil, binary.LittleEndian, mapValues(values, batch.Value.Float)))
	case iceberg.DecimalType:
		return encodeDecimals(t, values)
	case iceberg.StringType, iceberg.BinaryType, iceberg.UUIDType, iceberg.FixedType:
		strings := mapValues(values, batch.Value.Bytes)
		if len(values) == 0 || g.IntN(2) == 0 {
			return orctest.NewStringColumn("", orctest.Binary, strings...)
		}
		entries := slices.Compact(slices.Sorted(slices.Values(strings)))
		c = orctest.NewStringColumn("", orctest.String, entries...)
		c.DictionarySize, c.Streams[orctest.DictionaryData] = len(entries), c.Streams[orctest.Data]
		c.Streams[orctest.Data] = orctest.EncodeUnsigned(mapValues(values, func(v batch.Value) uint64 {
			index, _ := slices.BinarySearch(entries, v.Bytes())
			return uint64(index)
		})...)
	case iceberg.TimestampTzType:
		// The fraction has the sign of the value, as Arrow writes it.
		c.Kind = orctest.Instant
		c.Streams[orctest.Data] = orctest.EncodeSigned(mapValues(values, func(v batch.Value) int64 { return v.Int()/1e6 - startOf2015 })...)
		c.Streams[orctest.Secondary] = orctest.EncodeUnsigned(mapValues(values, func(v batch.Value) uint64 { return uint64(v.Int()%1e6<<3 | 2) })...)
	case iceberg.Int32Type, iceberg.DateType:
		return orctest.NewIntegerColumn("", orctest.Int, mapValues(values, batch.Value.Int)...)
	default:
		return orctest.NewIntegerColumn("", orctest.Long, mapValues(values, batch.Value.Int)...)
	}
	return c
}

// encodeDecimals removes trailing zeros, as Java does.
func encodeDecimals(t iceberg.DecimalType, values []batch.Value) orctest.Column {
	var data []byte
	var scales []int64
	for _, value := range values {
		hi, lo := value.Decimal()
		n, scale := new(big.Int).Lsh(big.NewInt(hi), 64), int64(t.Scale())
		n.Add(n, new(big.Int).SetUint64(lo))
		for ten := big.NewInt(10); scale > 0 && new(big.Int).Rem(n, ten).Sign() == 0; scale-- {
			n.Quo(n, ten)
		}
		if n.Lsh(n, 1); n.Sign() < 0 {
			n.Not(n)
		}
		for ; n.BitLen() > 7; n.Rsh(n, 7) {
			data = append(data, byte(n.Bits()[0])|0x80)
		}
		data, scales = append(data, byte(n.Uint64())), append(scales, scale)
	}
	return orctest.Column{
		Kind: orctest.Decimal, Precision: t.Precision(), Scale: t.Scale(),
		Streams: orctest.Streams{orctest.Data: data, orctest.Secondary: orctest.EncodeSigned(scales...)},
	}
}

func generateFile(seed, rowCount int) (*batch.Batch, orctest.File) {
	g := batchtest.NewGenerator(seed)
	schema := g.GenerateSchema(2)
	expected, rows := g.GenerateBatch(schema, rowCount), make([]int, rowCount)
	for i := range rows {
		rows[i] = i
	}
	file := orctest.File{RowCount: rowCount, ChunkSize: batchtest.Pick(g, 0, 3, 100, 4096)}
	for i, field := range schema.Fields() {
		file.Columns = append(file.Columns, encodeColumn(g, field, expected.Columns[i], rows))
	}
	return expected, file
}

// forEachBatch reads all columns of a file.
func forEachBatch(t *testing.T, content []byte, yield func(*batch.Batch)) error {
	r, err := Open(bytes.NewReader(content), int64(len(content)))
	for stripe := 0; err == nil && stripe < r.GetGroupCount(); stripe++ {
		err = r.ReadGroup(t.Context(), stripe, r.Fields(), func(b *batch.Batch) error {
			yield(b)
			return nil
		})
	}
	return err
}

func readRows(t *testing.T, content []byte) (rows []string, err error) {
	err = forEachBatch(t, content, func(b *batch.Batch) { rows = append(rows, batchtest.FormatRows(b)...) })
	return rows, err
}

func TestRandomFilesAreReadExactlyInBatchesOfAnySize(t *testing.T) {
	for seed := range 100 {
		expected, file := generateFile(seed, 1+seed)
		content := file.Encode()
		r := must.Get(Open(bytes.NewReader(content), int64(len(content))))
		var rows []string
		require.NoError(t, r.decodeStripe(r.stripes[0], r.Fields(), int64(1+seed%23), func(_ int64, b *batch.Batch) error {
			rows = append(rows, batchtest.FormatRows(b)...)
			return nil
		}), seed)
		require.Equal(t, batchtest.FormatRows(expected), rows, seed)
	}
}

func TestMutatedFilesFailCleanly(t *testing.T) {
	failureCount := 0
	for seed := range 40 {
		_, file := generateFile(seed, 10)
		file.ChunkSize = 4096 * (seed % 4 / 3)
		g, original := batchtest.NewGenerator(seed), file.Encode()
		for range 50 {
			content := slices.Clone(original)
			copy(content[g.IntN(len(content)):], batchtest.Pick(g, []byte{byte(g.Uint32())}, []byte{0}, []byte("\xff\xff\xff\xff\x7f")))
			if _, err := readRows(t, content); err != nil {
				require.NotEmpty(t, errkind.GetKind(err), "seed %d: %v", seed, err)
				failureCount++
			}
		}
		_, err := readRows(t, original[:g.IntN(len(original))])
		require.ErrorIs(t, err, errkind.Invalid, "truncated, seed %d", seed)
	}
	require.Greater(t, failureCount, 500)
}

func TestProjectionSelectsFieldsAndExposesIDs(t *testing.T) {
	b := orctest.NewIntegerColumn("b", orctest.Int, 1, 2)
	b.Attributes = map[string]string{"iceberg.id": "7"}
	content := orctest.File{RowCount: 2, Columns: []orctest.Column{
		{Name: "u", Kind: orctest.Union, Children: []orctest.Column{{Kind: orctest.Int}, {Kind: orctest.String}}},
		{Name: "s", Kind: orctest.Struct, Children: []orctest.Column{{Name: "a", Kind: orctest.String}, b}},
		orctest.NewStringColumn("c", orctest.Char, "x  ", " y "),
	}}.Encode()
	r := must.Get(Open(bytes.NewReader(content), int64(len(content))))
	fields := []filefield.Field{r.Fields()[2], r.Fields()[1]}
	fields[1].Children = fields[1].Children[1:]
	require.Equal(t, []int{filefield.NoID, 7}, []int{fields[0].ID, fields[1].Children[0].ID})
	var rows []string
	require.NoError(t, r.ReadGroup(t.Context(), 0, fields, func(b *batch.Batch) error {
		rows = batchtest.FormatRows(b)
		return nil
	}))
	require.Equal(t, []string{`"x" {1}`, `" y" {2}`}, rows)
}

func TestLargeValuesAfterSmallOnesStayWithinBatchLimit(t *testing.T) {
	const smallCount, largeCount = 5000, 100
	column := orctest.NewStringColumn("s", orctest.String, "", strings.Repeat("x", 200<<10))
	indexes := append(make([]uint64, smallCount), slices.Repeat([]uint64{1}, largeCount)...)
	column.DictionarySize, column.Streams[orctest.DictionaryData] = 2, column.Streams[orctest.Data]
	column.Streams[orctest.Data] = orctest.EncodeUnsigned(indexes...)
	var actual []uint64
	require.NoError(t, forEachBatch(t, orctest.File{RowCount: len(indexes), Columns: []orctest.Column{column}}.Encode(), func(b *batch.Batch) {
		require.LessOrEqual(t, b.Size(), maxBatchBytes)
		for row := range b.Len {
			actual = append(actual, uint64(min(len(b.Columns[0].BytesAt(row)), 1)))
		}
	}))
	require.Equal(t, indexes, actual)
}

func TestDeclaredSizesAreNotTrusted(t *testing.T) {
	lengths := func(length uint64) orctest.Streams {
		return orctest.Streams{orctest.Length: orctest.EncodeUnsigned(length)}
	}
	for expected, column := range map[string]orctest.Column{
		"a row has more than 64 MiB":          {Kind: orctest.List, Children: []orctest.Column{{Kind: orctest.Int}}, Streams: lengths(1 << 25)},
		"a length has more than 31 bits":      {Kind: orctest.String, Streams: lengths(math.MaxUint64)},
		"a stream ends before its last value": {Kind: orctest.String, DictionarySize: 1 << 40, Streams: lengths(1)},
		"dictionaries of an ORC stripe have":  {Kind: orctest.String, DictionarySize: 1, Streams: lengths(1 << 62)},
		"has more than 32 bits":               orctest.NewIntegerColumn("", orctest.Int, 1<<31),
		"more digits than the column's type d": {Kind: orctest.Decimal, Precision: 9, Streams: orctest.Streams{
			orctest.Data: {2}, orctest.Secondary: orctest.EncodeSigned(1),
		}},
	} {
		_, err := readRows(t, orctest.File{RowCount: 1, Columns: []orctest.Column{column}}.Encode())
		require.ErrorContains(t, err, expected)
	}
}

func TestConcatenatedFilesAreRejected(t *testing.T) {
	content := orctest.File{RowCount: 1, Columns: []orctest.Column{orctest.NewIntegerColumn("a", orctest.Int, 1)}}.Encode()
	_, err := readRows(t, slices.Concat(content, content))
	require.ErrorContains(t, err, "cannot be concatenated")
}

func TestTimestampsAreWallClockTimesOfTheWriter(t *testing.T) {
	const hour, day = 3600, calendar.SecondsPerDay
	for _, test := range []struct {
		zone           string
		seconds        int64
		nanos          uint64
		expectedMicros int64
		expectedError  string
	}{
		{zone: "", seconds: 1, nanos: 5<<3 | 7, expectedMicros: (startOf2015+1)*1e6 + 500_000},
		{zone: "UTC", seconds: -startOf2015 - 1, nanos: 5<<3 | 7, expectedMicros: -1_500_000},
		{zone: "UTC", seconds: -startOf2015 - 1, nanos: 999<<3 | 2, expectedMicros: -1e6 + 999},
		{zone: "GMT+05:30", seconds: day, expectedMicros: (startOf2015 + day) * 1e6},
		{zone: "Europe/Berlin", seconds: 180 * day, expectedMicros: (startOf2015 + 180*day + hour) * 1e6},
		{zone: "Europe/Berlin", seconds: -50000 * day, expectedError: "is ambiguous"},
		{zone: "Local", expectedError: `time zone "Local" is not an IANA name`},
		{zone: "UTC", nanos: 1 << 3, expectedError: "2015-01-01T00:00:00.000000001 is finer than"},
		{zone: "UTC", seconds: 1 << 50, expectedError: "out of the range"},
		{zone: "UTC", nanos: 10<<3 | 7, expectedError: "more than a second"},
	} {
		column := orctest.NewIntegerColumn("t", orctest.Timestamp, test.seconds)
		column.Streams[orctest.Secondary] = orctest.EncodeUnsigned(test.nanos)
		rows, err := readRows(t, orctest.File{RowCount: 1, Zone: test.zone, Columns: []orctest.Column{column}}.Encode())
		if test.expectedError != "" {
			require.ErrorContains(t, err, test.expectedError)
			continue
		}
		require.NoError(t, err, test)
		require.Equal(t, []string{fmt.Sprint(test.expectedMicros)}, rows, test)
	}
}
