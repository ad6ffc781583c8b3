package text

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

func parseField(t testing.TB, typ, more string) iceberg.NestedField {
	if !strings.HasPrefix(typ, "{") {
		typ = strconv.Quote(typ)
	}
	var field iceberg.NestedField
	require.NoError(t, json.Unmarshal([]byte(`{"id":1,"name":"c","required":false,"type":`+typ+more+`}`), &field))
	return field
}

// reformat parses s into a column under one property, and formats the value.
func reformat(t testing.TB, typ, property, s string) (string, error) {
	key, value, _ := strings.Cut(property, "=")
	settings, err := ParseSettings(iceberg.Properties{key: value})
	require.NoError(t, err)
	field := parseField(t, typ, "")
	v := batch.NewVector(field.Type)
	if err := NewParser(field, Options{Settings: settings}).Append(v, append(make([]byte, 0, 64), s...)); err != nil {
		return "", err
	}
	return string(NewFormatter(field.Type).Append(nil, v, 0)), nil
}

const (
	decimalComma = PropertyDecimal + "=comma"
	decimalPoint = PropertyDecimal + "=point"
	dayFirst     = PropertyDateOrder + "=dmy"
	shanghai     = PropertyTimezone + "=Asia/Shanghai"
	newYork      = PropertyTimezone + "=America/New_York"

	listType   = `{"type":"list","element-id":2,"element":"int","element-required":true}`
	mapType    = `{"type":"map","key-id":2,"key":"int","value-id":3,"value":"date","value-required":false}`
	structType = `{"type":"struct","fields":[{"id":2,"name":"a","type":"long","required":false,"initial-default":7},` +
		`{"id":3,"name":"b","type":"string","required":false}]}`
)

func TestCommonNotationsParse(t *testing.T) {
	for _, c := range []struct{ typ, property, expected, inputs string }{
		{"boolean", "", "true", "true|TRUE|True|t|Y|yes|1| on "},
		{"boolean", "", "false", "false|F|n|No|0|off"},
		{"int", "", "-1234", "-1234|－１２３４| -1234 |−1234|-01234|-1234.0|-1.234e3|-1 234|-1'234|-1,234.00"},
		{"int", "", "2147483647", "2147483647|+2147483647|2,147,483,647"},
		{"int", decimalPoint, "4000", "4,000|4000.000"},
		{"int", decimalComma, "4000", "4.000|4000,0|4\u00a0000"},
		{"long", "", "-9223372036854775808", "-9223372036854775808|-9223372036854775808.0"},
		{"double", "", "1234.5", "1234.5|1,234.5|1 234.50|1.2345E+3|+1234.5"},
		{"double", decimalComma, "1234.5", "1234,5|1.234,5|1\u202f234,5|1234.5|1,2345E+3"},
		{"double", decimalComma, "1234.0", "1.234|1234"},
		{"double", decimalComma, "1.234", "1,234|1.2340"},
		{"double", "", "0.5", ".5|0.5|5e-1"},
		{"double", "", "-0.0", "-0|-0.0"},
		{"double", "", "NaN", "NaN|nan"},
		{"float", "", "-Infinity", "-inf|-Infinity"},
		{"float", "", "0.1", "0.1|0.10000000149"},
		{"decimal(5, 2)", "", "-123.40", "-123.4|-123.400|-1.234e2"},
		{"decimal(2, 2)", "", "0.00", "0|0.000|0e9"},
		{"decimal(38, 10)", "", "-9999999999999999999999999999.9999999999", "-9999999999999999999999999999.9999999999"},
		{"date", "", "2021-03-24", "2021-03-24|2021/3/24|2021.03.24|20210324|24/03/2021|3/24/2021|24.3.2021|24 Mar 2021|24-MAR-2021|" +
			"March 24, 2021|Wed, 24 Mar 2021|2021年3月24日|2021-03-24 00:00:00|2021-03-24T00:00:00Z"},
		{"date", "", "2021-03-03", "03/03/2021"},
		{"date", dayFirst, "2021-04-03", "03/04/2021|2021-04-03"},
		{"date", PropertyDateOrder + "=mdy", "2021-03-04", "03/04/2021|4 Mar 2021"},
		{"time", "", "13:05:00", "13:05|13:05:00.000|1:05 PM|1:05:00pm"},
		{"time", "", "00:05:00.250000", "12:05:00.25 AM|0:05:00,250000000"},
		{"timestamptz", "", "2020-12-20T13:10:30Z", "2020-12-20 13:10:30|2020-12-20T13:10:30Z|1608469830|1608469830.0|" +
			"2020-12-20 21:10:30+08|2020-12-20T21:10:30+0800|2020-12-20 07:40:30 -05:30|2020-12-20 13:10:30 UTC|20201220T131030Z|" +
			"12/20/2020 1:10:30 PM|Sun, 20 Dec 2020 13:10:30 GMT|2020-12-20 13:10:30.000000000+00:00"},
		{"timestamptz", shanghai, "2020-12-20T13:10:30Z", "2020-12-20 21:10:30|1608469830|2020-12-20T13:10:30Z"},
		{"timestamptz", PropertyTimezone + "=-05:30", "2020-12-20T13:10:30Z", "2020-12-20 07:40:30"},
		{"timestamptz", newYork, "2021-03-14T07:00:00Z", "2021-03-14 03:00"},
		{"timestamp", shanghai, "2020-12-20T21:10:30", "2020-12-20 21:10:30|1608469830|2020-12-20T13:10:30Z"},
		{"timestamptz", "", "2034-03-16T11:20:24Z", "2026120824"},
		{"timestamptz", PropertyEpoch + "=seconds", "2034-03-16T11:23:33Z", "2026121013|2026121013.0|2034-03-16 11:23:33"},
		{"timestamptz", PropertyEpoch + "=millis", "2020-12-20T13:10:30.250000Z", "1608469830250|1.60846983025e12"},
		{"timestamptz", PropertyEpoch + "=micros", "1969-12-31T23:59:59.999999Z", "-1"},
		{"date", PropertyEpoch + "=millis", "2021-03-24", "1616544000000|20210324"},
		{"timestamp", "", "1969-12-31T23:59:59.999999", "1969-12-31 23:59:59.999999"},
		{"timestamp", "", "2021-03-24T00:00:00", "2021-03-24|20210324"},
		{"timestamp_ns", "", "2021-03-24T00:00:00.000000001", "2021-03-24 00:00:00.000000001"},
		{"uuid", "", "f79c3e09-677c-4bbd-a479-3f349cb785e7", "F79C3E09-677C-4BBD-A479-3F349CB785E7|f79c3e09677c4bbda4793f349cb785e7"},
		{"binary", "", "00ff", `00ff|0x00FF|\x00ff`},
		{"string", "", " 001 ", " 001 "},
		{listType, "", "[1,2]", `[1,2]| [ "1" , 2.0 ] `},
		{mapType, "", `{"1":"2021-03-24","2":null}`, `{"1":"2021-03-24","2":""}`},
		{structType, "", `{"a":null,"b":"😀\n"}`, `{" B":"\ud83d\ude00\u000a"}`},
		{structType, "", `{"a":1,"b":"[1, {}]"}`, `{"b":[1, {}],"a":1}`},
	} {
		for s := range strings.SplitSeq(c.inputs, "|") {
			actual, err := reformat(t, c.typ, c.property, s)
			require.NoError(t, err, "%s %s", c.typ, c.property)
			require.Equal(t, c.expected, actual, "%q as %s %s", s, c.typ, c.property)
		}
	}
}

func TestAmbiguousAndLossyTextIsRejected(t *testing.T) {
	for _, c := range []struct{ typ, property, cause, inputs string }{
		{"int", "", PropertyDecimal, "1,234|4.000|-4.000|1.234.567"},
		{"double", "", PropertyDecimal, "1,234|12,5|1.234,5"},
		{"double", decimalPoint, "not a valid double", "12,5|1,23,456"},
		{"double", decimalComma, "not a valid double", "1,234.5|1,2,3"},
		{"int", "", "not a valid int", "x|1x|-|--1|1 2|0x10|1_000|(5|(-5)|-5-|(5)-|()|$5|1e|.|12:"},
		{"int", "", "out of the range", "2147483648|-2147483649|1e10|1e999999999999"},
		{"int", "", "not an integer", "1.5|1e-1"},
		{"int", "", PropertyNull, `NULL|n/a|\N`},
		{"long", "", "out of the range", "9223372036854775808|-9223372036854775809|18446744073709551617"},
		{"double", "", "not a valid double", "0x1p-2|-0x1p2|1_0|1.2.3|1e"},
		{"double", "", "out of the range", "1e400|1e-400"},
		{"float", "", "out of the range", "1e39|1e-50"},
		{"decimal(5, 2)", "", "more digits after the point", "1.005|1e-3"},
		{"decimal(5, 2)", "", "out of the range", "1000|-1000.00|999999999999999999"},
		{"decimal(5, 2)", "", "not a valid", "NaN|inf"},
		{"boolean", "", "not a valid boolean", "2|tru|falsey"},
		{"date", "", PropertyDateOrder, "03/04/2021|3.4.2021|03-04-2021 10:00"},
		{"date", dayFirst, PropertyDateOrder, "03/24/2021"},
		{"date", "", "no century", "24/03/21|3/4/21|24-Mar-21"},
		{"date", "", "not a valid date", "2021-02-29|1900-02-29|2021-13-01|2021-00-10|2021-03|2021-03/04|0000-00-00|24032021"},
		{"date", "", "time of day", "2021-03-24 00:00:01|2021-03-24T00:00:00+01:00"},
		{"date", "", "epoch seconds", "44279|44279.5"},
		{"timestamp", "", "epoch seconds", "1608469830000|0|-1608469830|20210324101112"},
		{"timestamp", "", "yyyyMMddHH; set " + PropertyEpoch, "2026121013|1970010100|2099123123"},
		{"timestamp", PropertyEpoch + "=seconds", "years 1 to 9999", "1608469830000|-1e12|1e30"},
		{"timestamp", PropertyEpoch + "=micros", "more digits after the point", "1.5|1e-9"},
		{"timestamp", "", "more digits after the point", "2021-03-24 00:00:00.0000001"},
		{"timestamp", "", "not a valid timestamp", "2021-03-24 24:00:00|2021-03-24 10:60:00|2021-03-24 10|2021-03-24 10;11;12|2021-03-24 10:11:12."},
		{"timestamptz", "", "names such as CST", "2021-03-24 10:00:00 CST|2021-03-24 10:00:00+25:00"},
		{"timestamptz", newYork, "skipped", "2021-03-14 02:30"},
		{"timestamptz", newYork, "occurs twice", "2021-11-07 01:30"},
		{"timestamp_ns", "", "out of the range", "2300-01-01|1600-01-01"},
		{"time", "", "not a valid time", "25:00|13:00 PM|10:00+01:00|10:00.5"},
		{"uuid", "", "not a valid uuid", "f79c|xf79c3e09-677c-4bbd-a479-3f349cb785e7x"},
		{"fixed[2]", "", "hexadecimal", "00|zzzz"},
		{listType, "", "required", "[1,null]"},
		{listType, "", "JSON", `[1,]|[1 2]|[1|[01]|{}|5|[1]]|["1]`},
		{mapType, "", "twice", `{"1":null,"01":null}`},
		{structType, "", "twice", `{"a":1,"A":2}`},
		{structType, "", "no such column", `{"z":1}`},
		{structType, "", "surrogate", `{"b":"\ud83d"}`},
		{structType, "", "limit of 100", `{"b":` + strings.Repeat("[", 200)},
	} {
		for s := range strings.SplitSeq(c.inputs, "|") {
			actual, err := reformat(t, c.typ, c.property, s)
			require.ErrorContains(t, err, c.cause, "%q as %s %s gave %s", s, c.typ, c.property, actual)
			require.ErrorContains(t, err, `column "c`)
		}
	}
}

func TestInvalidPropertiesAreRejected(t *testing.T) {
	for key, value := range map[string]string{
		PropertyTimezone: "Local", PropertyEncoding: "klingon", PropertyDelimiter: "||", PropertyHeader: "maybe",
		PropertyDateOrder: "dym", PropertyDecimal: ";", PropertyQuote: "'", PropertyEpoch: "days", "icefs.csv.separator": ",",
	} {
		_, err := ParseSettings(iceberg.Properties{key: value})
		require.ErrorIs(t, err, errkind.Invalid)
		require.ErrorContains(t, err, key)
	}
}

func TestDecodeDefaultReadsIcebergJSON(t *testing.T) {
	for _, c := range []struct{ typ, json, expected string }{
		{"int", "34", "34"},
		{"long", "1000000000000", "1000000000000"},
		{"decimal(9, 2)", `"14.20"`, "14.20"},
		{"timestamptz", `"2017-11-16T22:31:08.123456+00:00"`, "2017-11-16T22:31:08.123456Z"},
		{"binary", `"000102FF"`, "000102ff"},
		{"string", `"<a>"`, "<a>"},
		{listType, "[1,2]", "[1,2]"},
		{mapType, `{"keys":[1],"values":["2021-03-24"]}`, `{"1":"2021-03-24"}`},
		{structType, `{"3":"x"}`, `{"a":7,"b":"x"}`},
	} {
		field := parseField(t, c.typ, `,"initial-default":`+c.json)
		v, err := DecodeDefault(field, true)
		require.NoError(t, err)
		require.Equal(t, c.expected, string(NewFormatter(field.Type).Append(nil, v, 0)))
		v, err = DecodeDefault(field, false)
		require.NoError(t, err)
		require.True(t, v.IsNull(0))
	}
}

func TestTimesAgreeWithTheStandardLibrary(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for _, micros := range []int64{rapid.Int64().Draw(t, "any"), rapid.Int64Range(-62e15, 253e15).Draw(t, "ordinary")} {
			formatted := Format(iceberg.TimestampTzType{}, batch.Int(micros))
			expected := strings.Replace(time.UnixMicro(micros).UTC().Format("2006-01-02T15:04:05.000000Z"), ".000000", "", 1)
			require.Equal(t, expected, strings.TrimPrefix(formatted, "+"))
			parsed, err := Parse(iceberg.TimestampTzType{}, formatted)
			require.NoError(t, err)
			require.Equal(t, micros, parsed.Int())
		}
	})
}

func checkNumber(t require.TestingT, s string) {
	padded := append([]byte(s), "99.999999"...)[:len(s)]
	for _, size := range []int{32, 64} {
		expected, expectedErr := strconv.ParseFloat(s, size)
		if actual, err := parseFloat(padded, '.', size); err == nil && expectedErr == nil && expected == expected {
			require.Equal(t, math.Float64bits(expected), math.Float64bits(actual), s)
			formatted := string(appendFloat(nil, actual, size))
			if !strings.ContainsAny(formatted, "eI") && actual != math.Trunc(actual) {
				require.Equal(t, strconv.FormatFloat(actual, 'f', -1, size), formatted)
			}
		}
	}
	n, isNumber := splitNumber(padded)
	_, _, _, isShort := parseShortNumber(padded)
	require.True(t, isNumber || !isShort, s)
	column := batch.NewVector(iceberg.Int64Type{})
	cells := Cells{Data: padded, All: []Cell{{End: uint32(len(s))}}, Stride: 1}
	if NewParser(iceberg.NestedField{Type: column.Type}, Options{}).AppendCells(column, cells) == nil && !column.IsNull(0) {
		single, err := Parse(column.Type, s)
		require.NoError(t, err)
		require.Equal(t, single, column.Value(0))
	}
	if !isNumber || n.exponent > 99 || n.exponent < -99 {
		return
	}
	exact, _ := new(big.Rat).SetString(s)
	long, err := parseLong(padded, '.')
	require.Equal(t, exact.IsInt() && exact.Num().IsInt64(), err == nil, s)
	require.True(t, err != nil || exact.Num().Int64() == long, s)
	exact.Mul(exact, big.NewRat(1000, 1))
	unscaled, err := parseDecimal(padded, '.', 12, 3)
	require.Equal(t, exact.IsInt() && exact.Num().CmpAbs(big.NewInt(1e12)) < 0, err == nil, s)
	require.True(t, err != nil || exact.Num().Int64() == unscaled, s)
}

func TestNumbersAgreeWithTheStandardLibrary(t *testing.T) {
	numbers := rapid.StringMatching(`-?[0-9]{1,20}(\.[0-9]{1,12}0{0,3})?(e-?[0-9])?`)
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			checkNumber(t, numbers.Draw(t, "number"))
		}
	})
}

// FuzzParse checks that every parsed value survives a round trip through its Formatter.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{"-12.50", "1,234.5e3", "2021-03-24T10:11:12.5+08:00", "24 Mar 2021", "1:05 PM", `{"b":"\u00e9"}`, "[1]"} {
		f.Add(seed)
	}
	var fields []iceberg.NestedField
	for _, typ := range []string{"int", "long", "float", "double", "decimal(9, 2)", "decimal(38, 20)", "date", "time",
		"timestamptz", "timestamp_ns", "uuid", "binary", listType, mapType, structType} {
		fields = append(fields, parseField(f, typ, ""))
	}
	f.Fuzz(func(t *testing.T, s string) {
		checkNumber(t, s)
		new(TypeInferrer).Observe([]byte(s), &FieldOptions{})
		_ = new(TypeInferrer).ObserveObject([]byte(s), "dmy")
		for _, field := range fields {
			v, parser, formatter := batch.NewVector(field.Type), NewParser(field, Options{}), NewFormatter(field.Type)
			if parser.Append(v, []byte(s)) != nil || v.IsNull(0) {
				continue
			}
			formatted := formatter.Append(nil, v, 0)
			require.NoError(t, parser.Append(v, formatted))
			require.Equal(t, string(formatted), string(formatter.Append(nil, v, 1)))
		}
	})
}

// FuzzJSON compares jsonScanner with encoding/json, except for the intentional differences.
func FuzzJSON(f *testing.F) {
	f.Add(`{"a":[1,-2.5e+3,true,null],"b":"x\u00e9\n"}`)
	f.Fuzz(func(t *testing.T, data string) {
		s := jsonScanner{data: []byte(data)}
		_, err := s.readRawValue(1)
		if err == nil {
			err = s.checkEnd()
		}
		if err != errTooDeep && err != errSurrogate && !strings.Contains(data, "NaN") && !strings.Contains(data, "Infinity") {
			require.Equal(t, json.Valid([]byte(data)), err == nil, "%v", err)
		}
	})
}

func TestInferredTypesAreLossless(t *testing.T) {
	for values, expected := range map[string]string{
		"1|-20|":                                "long",
		"1|001":                                 "string",
		"+86|1":                                 "string",
		"12E3":                                  "string",
		" 1":                                    "string",
		".097|-.5|1":                            "double",
		"1.1|1.9|1.10":                          "string",
		".5|0.5":                                "string",
		"3|3.0":                                 "string",
		"1.10|1.2|3|1.10":                       "double",
		`1|NA|N/A|NULL|\N`:                      "long",
		"NA|NULL":                               "string",
		"2021/03/24|24 Mar 2021|March 24, 2021": "date",
		"2021.3.24":                             "string",
		"May|March":                             "string",
		"−1.5|２":                                "double",
		"555 123 456":                           "string",
		"1.|.5":                                 "string",
		"99999999999999999999":                  "string",
		"1|2.5|1.5e-7|NaN":                      "double",
		"0.1|0.30000000000000004":               "double",
		"12.50|3.25":                            "decimal(18, 2)",
		"0.5|9007199254740993":                  "decimal(38, 1)",
		"0.12345678901234567890123":             "decimal(38, 23)",
		"1.5e999":                               "string",
		"nan|Inf":                               "string",
		"true|FALSE":                            "boolean",
		"true|1":                                "string",
		"2021-03-04":                            "date",
		"03/04/2021":                            "string",
		"2021-03-04|2021-03-04 10:00:00.5":      "timestamp",
		"2021-03-04T10:00:00Z|2021-03-04 10:00:00+08": "timestamptz",
		"2021-03-04T10:00:00Z|2021-03-04 10:00:00":    "string",
		"2021-03-04 10:00:00.000000001":               "string",
		"":                                            "string",
	} {
		var inferrer TypeInferrer
		for value := range strings.SplitSeq(values, "|") {
			inferrer.Observe([]byte(value), &FieldOptions{})
		}
		require.Equal(t, expected, inferrer.InferType().String(), values)
	}
}

func TestFixedSignificantDigitsAreNumericPastTheMemoryLimit(t *testing.T) {
	var inferrer TypeInferrer
	for i := -20_000; i < 20_000; i += 5 {
		inferrer.Observe(fmt.Appendf(nil, "%#.5g", float64(i)/1000), &FieldOptions{ColumnCount: MaxColumns})
	}
	require.True(t, inferrer.spellings.hasOverflowed)
	require.Equal(t, "double", inferrer.InferType().String())
}

func TestTwoSpellingsAreDetectedPastTheMemoryLimit(t *testing.T) {
	for _, c := range []struct{ format, extra, expected string }{
		{"%d.1", "7.10", "string"}, {"%d.25", "7.10", "decimal(18, 2)"}, {"%d.00", "-1", "double"}, {"%d", "7.0", "string"},
	} {
		for _, count := range []int{100, 1000} {
			var inferrer TypeInferrer
			options := &FieldOptions{ColumnCount: MaxColumns}
			for i := range count {
				inferrer.Observe(fmt.Appendf(nil, c.format, i), options)
			}
			inferrer.Observe([]byte(c.extra), options)
			require.Equal(t, count == 1000, inferrer.spellings.hasOverflowed)
			require.Equal(t, c.expected, inferrer.InferType().String(), "%+v", c)
		}
	}
}
