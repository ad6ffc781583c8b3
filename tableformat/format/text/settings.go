package text

import (
	"strings"
	"time"
	_ "time/tzdata" // time zones must resolve on a host without zoneinfo files

	"github.com/apache/iceberg-go"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"

	"icefs/tableformat/base/errkind"
)

// Table properties that resolve ambiguities in input files.
const (
	PropertyTimezone  = "icefs.timezone"
	PropertyEncoding  = "icefs.csv.encoding"
	PropertyDelimiter = "icefs.csv.delimiter"
	PropertyNull      = "icefs.csv.null"
	PropertyHeader    = "icefs.csv.header"
	PropertyDateOrder = "icefs.csv.date-order"
	PropertyDecimal   = "icefs.csv.decimal"
	PropertyBlankRows = "icefs.csv.blank-rows"
	PropertyEscape    = "icefs.csv.escape"
	PropertyQuote     = "icefs.csv.quote"
	PropertyEpoch     = "icefs.csv.epoch"
)

// Delimiters are detected without PropertyDelimiter.
const Delimiters = ",\t;|\x01"

// HiveNull is the null marker of Hive, MySQL and PostgreSQL text files.
const HiveNull = `\N`

// Header specifies whether delimited files start with column names.
type Header uint8

const (
	HeaderUnknown Header = iota
	HeaderPresent
	HeaderAbsent
)

// BlankRows specifies how to read a row of empty fields. A spreadsheet's blank row is identical to a row of nulls.
type BlankRows uint8

const (
	BlankRowsUnknown BlankRows = iota
	BlankRowsNull
	BlankRowsSkipped
)

// Escape specifies how a quote is escaped in a quoted field.
type Escape uint8

const (
	EscapeUnknown   Escape = iota
	EscapeQuote            // "", as in RFC 4180
	EscapeBackslash        // \" for a quote and \\ for a backslash, as in Spark
)

// Quoting specifies whether a double quote at the start of a field opens a quoted field.
type Quoting uint8

const (
	QuotingUnknown Quoting = iota
	QuotingDouble
	QuotingNone
)

// Settings are a table's input properties. The zero value is the default.
type Settings struct {
	Zone      *time.Location    // of times without an offset; nil is UTC
	Encoding  encoding.Encoding // of delimited text without a byte-order mark; nil is UTF-8
	Delimiter byte              // 0 detects it in each file
	Null      string            // the unquoted texts that mean null, joined by JoinNullValues, if HasNull
	HasNull   bool
	Header    Header
	DateOrder string // "dmy", "mdy", "ymd" or ""
	Decimal   byte   // '.', ',' or 0
	BlankRows BlankRows
	Escape    Escape // of delimited text without a byte-order mark
	Quoting   Quoting
	// EpochUnit is the unit of a number that is read as a time: a second, millisecond or microsecond, or 0.
	EpochUnit time.Duration

	detected Notation // the parts of DateOrder and Decimal that WithNotation has set
}

// nullSeparator separates the values of PropertyNull. No unquoted field contains it.
const nullSeparator = "\n"

// JoinNullValues returns the value of PropertyNull under which each of values means null.
func JoinNullValues(values []string) string { return strings.Join(values, nullSeparator) }

// ListNullValues returns the values of PropertyNull, or nil if it is not set.
func (s Settings) ListNullValues() []string {
	if !s.HasNull {
		return nil
	}
	return strings.Split(s.Null, nullSeparator)
}

// IsSetting reports whether a table property belongs to Settings.
func IsSetting(key string) bool {
	return key == PropertyTimezone || strings.HasPrefix(key, "icefs.csv.")
}

// ParseSettings extracts the settings from a table's properties, and rejects an invalid key or value.
func ParseSettings(props iceberg.Properties) (Settings, error) {
	var s Settings
	for key, value := range props {
		if !IsSetting(key) {
			continue
		}
		if expected := s.setProperty(key, value); expected != "" {
			return Settings{}, errkind.Invalid.Errorf("table property %s is %s: %s", Quote(key), Quote(value), expected)
		}
	}
	return s, nil
}

var delimiterNames = map[string]byte{
	"comma": ',', "tab": '\t', `\t`: '\t', "semicolon": ';', "pipe": '|', "space": ' ',
	`\x01`: 1, `\001`: 1, `\u0001`: 1, "^a": 1,
}

// setProperty returns a description of the valid values if value is invalid.
func (s *Settings) setProperty(key, value string) (expected string) {
	word := strings.ToLower(strings.TrimSpace(value))
	switch key {
	case PropertyTimezone:
		return s.setZone(strings.TrimSpace(value))
	case PropertyEncoding:
		return s.setEncoding(word)
	case PropertyDelimiter:
		s.Delimiter = delimiterNames[word]
		if len(value) == 1 && value[0] < 0x80 && !strings.Contains("\"\r\n", value) {
			s.Delimiter = value[0]
		}
		if s.Delimiter == 0 {
			return `use one ASCII character, or comma, tab, semicolon, pipe, space or \x01`
		}
	case PropertyNull:
		s.Null, s.HasNull = value, true
	case PropertyHeader:
		s.Header = map[string]Header{"true": HeaderPresent, "false": HeaderAbsent}[word]
		if s.Header == HeaderUnknown && word != "auto" {
			return "use true or false"
		}
	case PropertyDateOrder:
		if s.DateOrder = word; word != "dmy" && word != "mdy" && word != "ymd" {
			return "use dmy, mdy or ymd"
		}
	case PropertyDecimal:
		if s.Decimal = map[string]byte{"point": '.', ".": '.', "comma": ',', ",": ','}[word]; s.Decimal == 0 {
			return "use point or comma"
		}
	case PropertyBlankRows:
		if s.BlankRows = map[string]BlankRows{"keep": BlankRowsNull, "skip": BlankRowsSkipped}[word]; s.BlankRows == BlankRowsUnknown {
			return "use keep or skip"
		}
	case PropertyEscape:
		s.Escape = map[string]Escape{"quote": EscapeQuote, `"`: EscapeQuote, "backslash": EscapeBackslash, `\`: EscapeBackslash}[word]
		if s.Escape == EscapeUnknown {
			return "use quote or backslash"
		}
	case PropertyQuote:
		if s.Quoting = map[string]Quoting{"double": QuotingDouble, `"`: QuotingDouble, "none": QuotingNone}[word]; s.Quoting == QuotingUnknown {
			return "use double or none"
		}
	case PropertyEpoch:
		s.EpochUnit = map[string]time.Duration{"seconds": time.Second, "millis": time.Millisecond, "micros": time.Microsecond}[word]
		if s.EpochUnit == 0 {
			return "use seconds, millis or micros"
		}
	default:
		return "the icefs.csv properties are encoding, delimiter, null, header, date-order, decimal, blank-rows, escape, quote and epoch"
	}
	return ""
}

func (s *Settings) setZone(name string) (expected string) {
	in := cursor{rest: []byte(name)}
	if offset, ok := in.readOffset(); ok && in.isAtEnd() {
		s.Zone = time.FixedZone(name, offset)
		return ""
	}
	zone, err := time.LoadLocation(name)
	if err != nil || zone == time.Local {
		return "use a name such as Asia/Shanghai or an offset such as +08:00"
	}
	if zone != time.UTC {
		s.Zone = zone
	}
	return ""
}

func (s *Settings) setEncoding(name string) (expected string) {
	found, err := htmlindex.Get(name)
	if err != nil {
		found, err = htmlindex.Get(strings.ReplaceAll(name, "-", ""))
	}
	if err != nil {
		return "use a name such as utf-8, windows-1252, latin1, gbk, shift_jis or utf-16le"
	}
	if found != unicode.UTF8 {
		s.Encoding = found
	}
	return ""
}
