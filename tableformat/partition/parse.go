package partition

import (
	"encoding/hex"
	"strconv"
	"strings"
	"time"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/calendar"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/format/text"
)

// ParseHuman parses the output of FormatHuman and, except for binary types, any other notation that an insert accepts.
// It never returns null: "null" is an ordinary string. A time without an offset is in zone, or in UTC if zone is nil.
func (f Field) ParseHuman(s string, zone *time.Location) (batch.Value, error) {
	op, n := getTransformOp(f.Transform)
	switch op {
	case opYear, opMonth, opDay, opHour:
		if v, ok := parseTimePeriod(op, s); ok {
			return v, nil
		}
		return batch.Value{}, errkind.Invalid.Errorf("%q is not %s", s, timePeriodExamples[op])
	case opBucket:
		number, err := strconv.Atoi(s)
		if err != nil || number < 0 || number >= n {
			return batch.Value{}, errkind.Invalid.Errorf("%q is not a bucket number from 0 to %d", s, n-1)
		}
		return batch.Int(int64(number)), nil
	}
	switch t := f.ResultType().(type) {
	case nil:
		return batch.Value{}, errkind.Unsupported.Errorf("the source column of partition field %q was dropped", f.Name)
	case iceberg.StringType:
		return batch.Bytes(s), nil
	case iceberg.BinaryType, iceberg.FixedType:
		// Upper case is rejected because it may be base64, such as AAAA in a storage path.
		decoded, err := hex.DecodeString(s)
		if fixed, ok := t.(iceberg.FixedType); err != nil || s != strings.ToLower(s) || ok && fixed.Len() != len(decoded) {
			return batch.Value{}, errkind.Invalid.Errorf("%q is not a %s in lower-case hexadecimal", s, t)
		}
		return batch.Bytes(string(decoded)), nil
	case iceberg.DateType:
		if v, ok := parseTimePeriod(opDay, s); ok && formatDay(v.Int()) == s {
			return v, nil
		}
	}
	return text.Settings{Zone: zone}.Parse(f.ResultType(), s)
}

var timePeriodExamples = map[transformOp]string{
	opYear:  "a year such as 2021",
	opMonth: "a month such as 2021-12",
	opDay:   "a day such as 2021-12-19",
	opHour:  "an hour such as 2021-12-19-13",
}

// parseTimePeriod parses yyyy[-mm[-dd[-hh]]] to the value of op. time.Parse accepts only four-digit years.
func parseTimePeriod(op transformOp, s string) (value batch.Value, ok bool) {
	unsigned, negative := strings.CutPrefix(s, "-")
	texts := strings.Split(unsigned, "-")
	if len(texts) != int(op-opYear)+1 || len(s)-len(unsigned)+len(texts[0]) < 4 {
		return value, false
	}
	parts := [4]int64{0, 1, 1, 0}
	for i, part := range texts {
		number, err := strconv.ParseUint(part, 10, 24)
		if err != nil {
			return value, false
		}
		parts[i] = int64(number)
	}
	if negative {
		parts[0] = -parts[0]
	}
	years := parts[0] - 1970
	days, exists := calendar.ToDays(int(parts[0]), int(parts[1]), int(parts[2]))
	ordinal := [...]int64{opYear: years, opMonth: 12*years + parts[1] - 1, opDay: days, opHour: 24*days + parts[3]}[op]
	return batch.Int(ordinal), exists && parts[3] < 24 && ordinal == int64(int32(ordinal))
}
