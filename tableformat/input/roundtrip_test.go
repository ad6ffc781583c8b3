package input

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"icefs/tableformat/base/calendar"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
)

var edgeCaseStrings = rapid.OneOf(rapid.String(), rapid.StringMatching(`[ ,;|~"\t\r\n\x01a\\]{0,4}`),
	rapid.SampledFrom([]string{`\N`, "NA", "0", "c0", "c1", "\ufeff", "\ufffd", "Total", "é"}))

var singleFieldRecordPattern = regexp.MustCompile(`\n\t*"([^"]|"")*"\t*\n`)

func appendRandomValue(t *rapid.T, v *batch.Vector) {
	if rapid.IntRange(0, 3).Draw(t, "null") == 0 {
		v.AppendNull()
		return
	}
	switch typ := v.Type.(type) {
	case *iceberg.StructType:
		for _, child := range v.Children {
			appendRandomValue(t, child)
		}
		v.EndRow()
	case *iceberg.ListType:
		for range rapid.IntRange(0, 3).Draw(t, "length") {
			appendRandomValue(t, v.Children[0])
		}
		v.EndRow()
	case *iceberg.MapType:
		for _, key := range rapid.SliceOfNDistinct(newValueGenerator(typ.KeyType), 0, 3, rapid.ID).Draw(t, "keys") {
			v.Children[0].AppendValue(key)
			appendRandomValue(t, v.Children[1])
		}
		v.EndRow()
	default:
		v.AppendValue(newValueGenerator(typ).Draw(t, "value"))
	}
}

func newValueGenerator(typ iceberg.Type) *rapid.Generator[batch.Value] {
	between := func(low, high int64) *rapid.Generator[batch.Value] {
		return rapid.Map(rapid.Int64Range(low, high), batch.Int)
	}
	bytes := func(low, high int) *rapid.Generator[batch.Value] {
		return rapid.Map(rapid.SliceOfN(rapid.Byte(), low, high), func(b []byte) batch.Value { return batch.Bytes(string(b)) })
	}
	specialFloats := rapid.SampledFrom([]float64{math.NaN(), math.Inf(-1), math.Copysign(0, -1), 1.125})
	switch typ := typ.(type) {
	case iceberg.BooleanType:
		return between(0, 1)
	case iceberg.Int32Type, iceberg.DateType:
		return between(math.MinInt32, math.MaxInt32)
	case iceberg.TimeType:
		return between(0, calendar.MicrosPerDay-1)
	case iceberg.Float32Type:
		return rapid.Map(rapid.OneOf(specialFloats, rapid.Map(rapid.Float32(), func(f float32) float64 { return float64(f) })), batch.Float)
	case iceberg.Float64Type:
		return rapid.Map(rapid.OneOf(specialFloats, rapid.Float64()), batch.Float)
	case iceberg.DecimalType:
		return rapid.Map(rapid.StringMatching(fmt.Sprintf(`-?[0-9]{1,%d}`, typ.Precision())), func(digits string) batch.Value {
			n, _ := new(big.Int).SetString(digits, 10)
			low := new(big.Int).And(n, new(big.Int).SetUint64(math.MaxUint64)).Uint64()
			return batch.Decimal(n.Rsh(n, 64).Int64(), low)
		})
	case iceberg.StringType:
		return rapid.Map(edgeCaseStrings, batch.Bytes)
	case iceberg.UUIDType:
		return bytes(16, 16)
	case iceberg.FixedType:
		return bytes(2, 2)
	case iceberg.BinaryType:
		return bytes(0, 5)
	}
	return between(math.MinInt64, math.MaxInt64)
}

// appendValues flattens one row without formatting it as text.
func appendValues(dst []batch.Value, v *batch.Vector, row int) []batch.Value {
	if v.IsNull(row) || len(v.Children) == 0 {
		return append(dst, v.Value(row))
	}
	from, to := row, row+1
	if len(v.Offsets) > 0 {
		from, to = int(v.Offsets[row]), int(v.Offsets[row+1])
	}
	dst = append(dst, batch.Int(int64(to-from)))
	for _, child := range v.Children {
		for i := from; i < to; i++ {
			dst = appendValues(dst, child, i)
		}
	}
	return dst
}

func appendAllValues(dst []batch.Value, b *batch.Batch) []batch.Value {
	for row := range b.Len {
		dst = appendValues(dst, &batch.Vector{Children: b.Columns}, row)
	}
	return dst
}

func TestEncodedRowsRoundTripUnderAnyProperties(outer *testing.T) {
	types := append(slices.Sorted(maps.Keys(namedTypes)), "[]double", "string>[]string", "money>binary", "{a:string;b:[]date}")
	properties := []string{
		"icefs.timezone=America/New_York", "icefs.csv.encoding=gbk", "icefs.csv.encoding=utf-16le", "icefs.csv.delimiter=~",
		"icefs.csv.delimiter=\x01", "icefs.csv.delimiter=0", "icefs.csv.delimiter=space", "icefs.csv.null=NA", "icefs.csv.null=0", "icefs.csv.null=",
		"icefs.csv.header=false", "icefs.csv.header=true", "icefs.csv.date-order=mdy", "icefs.csv.decimal=comma",
		"icefs.csv.blank-rows=keep", "icefs.csv.blank-rows=skip", "icefs.csv.escape=backslash", "icefs.csv.quote=none",
	}
	rapid.Check(outer, func(t *rapid.T) {
		var columns strings.Builder
		for i, typ := range rapid.SliceOfN(rapid.OneOf(rapid.SampledFrom(types), rapid.Just("string")), 1, 5).Draw(t, "types") {
			fmt.Fprintf(&columns, "c%d%s:%s ", i, rapid.SampledFrom([]string{"", "", ",x", `"`, ";c1"}).Draw(t, "name"), typ)
		}
		to := newTestTarget(columns.String(), rapid.SliceOfN(rapid.SampledFrom(properties), 0, 4).Draw(t, "properties")...)
		b := batch.New(to.Schema)
		for range rapid.IntRange(0, 8).Draw(t, "rows") {
			for _, v := range b.Columns {
				appendRandomValue(t, v)
			}
			b.Len++
		}
		for _, encoding := range []text.Encoding{text.CSV, text.TSV, text.JSONL} {
			encoder := text.NewEncoder(encoding, to.Schema, to.Properties)
			data, err := encoder.AppendRows(encoder.AppendHeader(nil), b)
			if err != nil && encoding != text.JSONL && to.Properties[text.PropertyBlankRows] == "skip" {
				require.ErrorContains(t, err, "a row of null strings")
				require.Contains(t, formatRows(b), strings.Repeat("|∅", len(b.Columns))[1:])
				continue
			}
			require.NoError(t, err)
			var back []batch.Value
			readBack := func(to Target) error {
				back = nil
				return streamText(outer, "a."+encoding.String(), string(data), 37, to, sinkFunc(func(_ int, b *batch.Batch) error {
					back = appendAllValues(back, b)
					return nil
				}))
			}
			// A record whose only quoted field has tabs and a line break can look like several rows of unquoted TSV.
			if err = readBack(to); err != nil && encoding == text.TSV && singleFieldRecordPattern.Match(data) {
				require.ErrorContains(t, err, "set icefs.csv.quote", "%q", data)
				quoted := to
				quoted.Properties = iceberg.Properties{text.PropertyQuote: "double"}
				maps.Copy(quoted.Properties, to.Properties)
				err = readBack(quoted)
			}
			require.NoError(t, err, "%q", data)
			require.Equal(t, appendAllValues(nil, b), back, "%q", data)
			for line := range strings.Lines(string(data)) {
				require.True(t, encoding != text.JSONL || json.Valid([]byte(line)), line)
			}
		}
	})
}

// tokenize returns the records of data and their end offsets, up to the first error.
func tokenize(d dialect, data string) (records [][]string, ends []int, err error) {
	buf := append(make([]byte, 0, len(data)+64), data...)
	t := tokenizer{dialect: d}
	for offset := 0; offset < len(buf); {
		start := offset
		if offset, err = t.scan(buf, offset, offset+1, len(buf)); err != nil {
			return records, ends, err
		}
		var record []string
		for _, cell := range t.cells {
			record = append(record, string(t.data[cell.Start:cell.End]))
		}
		if ends = append(ends, offset); buf[start] != '\n' {
			records = append(records, record)
		}
	}
	return records, ends, nil
}

func checkAgainstEncodingCSV(t require.TestingT, data string) {
	// The standard library rewrites carriage returns.
	data = strings.ReplaceAll(data, "\r", "") + "\n"
	read := func(lazyQuotes bool) ([][]string, error) {
		r := csv.NewReader(strings.NewReader(data))
		r.FieldsPerRecord, r.LazyQuotes = -1, lazyQuotes
		return r.ReadAll()
	}
	actual, _, err := tokenize(dialect{delimiter: ',', hasQuoting: true}, data)
	expected, strictErr := read(false)
	switch {
	case strictErr == nil && err != text.ErrTooManyColumns:
		require.NoError(t, err, "%q", data)
		require.Equal(t, expected, actual, "%q", data)
	case err == nil && !strings.Contains(data, `" `):
		expected, _ = read(true)
		require.Equal(t, expected, actual, "%q", data)
	}
}

// checkLastRecordEnd asserts that findLastRecordEnd agrees with the tokenizer, unless the tokenizer rejects data.
func checkLastRecordEnd(t require.TestingT, data string, padded bool) {
	d := dialect{delimiter: ',', hasQuoting: true, isPadded: padded}
	data = strings.TrimRight(data, "\r")
	if _, ends, err := tokenize(d, data); err == nil || err == errUnclosedQuote {
		require.Equal(t, slices.Max(append(ends, 0)), d.findLastRecordEnd([]byte(data)), "%q", data)
	}
}

func TestTokenizerAgreesWithEncodingCSVAndRecordEndSearch(t *testing.T) {
	parts := rapid.SampledFrom([]string{",", ",", "\n", "\r\n", "\r", `"`, `""`, `,"a",`, ",\"\n\",", ",\"\n", "\n\",", " ", "a", "é", strings.Repeat("b", 61)})
	rapid.Check(t, func(t *rapid.T) {
		for range 4 {
			data := strings.Join(rapid.SliceOfN(parts, 0, 12).Draw(t, "parts"), "")
			checkAgainstEncodingCSV(t, data)
			for _, padded := range []bool{false, true} {
				checkLastRecordEnd(t, data, padded)
				checkLastRecordEnd(t, strings.Repeat(data, 10_000/(1+len(data))), padded)
			}
		}
	})
}

func FuzzTokenizer(f *testing.F) {
	f.Add("a,\"b\"\"\n\",\r\n\n5\",\"\"")
	f.Fuzz(func(t *testing.T, data string) {
		checkAgainstEncodingCSV(t, data)
		checkLastRecordEnd(t, data, false)
		checkLastRecordEnd(t, strings.Repeat(data, 10_000/(1+len(data))), true)
	})
}

// FuzzInsert asserts that the result for any bytes is independent of write boundaries, and is never a panic.
func FuzzInsert(f *testing.F) {
	for _, seed := range []string{"Title\nid;name\n1;\"a\"\n", "1,a,[2]\r\n", "sep=|\nid\n", `{"id":1,"l":[2.5]}`, "\xff\xfei\x00d\x00"} {
		f.Add(seed)
	}
	to := newTestTarget("id:int name:string l:[]double")
	f.Fuzz(func(t *testing.T, data string) {
		for _, name := range []string{"a.csv", "a.txt", "a.jsonl"} {
			var whole, bytewise collectingSink
			err, bytewiseErr := streamText(t, name, data, 1<<20, to, &whole), streamText(t, name, data, 1, to, &bytewise)
			require.Equal(t, err == nil, bytewiseErr == nil, "%v, %v", err, bytewiseErr)
			require.NotContains(t, fmt.Sprint(err, bytewiseErr), "internal error")
			require.True(t, err != nil || slices.Equal(whole.getRows(), bytewise.getRows()))
		}
	})
}
