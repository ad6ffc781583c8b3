package partition

import (
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

// Directory names in a mount use an encoding that Spark, DuckDB, pyarrow, pandas and polars all decode
// identically. It differs from the encoding of storage paths.

const (
	// MaxDirectoryNameBytes is the kernel's limit for a name in a FUSE filesystem.
	MaxDirectoryNameBytes = 1024
	hiveNullPartition     = "__HIVE_DEFAULT_PARTITION__"
)

// FormatDirectoryName returns the name, key=value, of the term's directory.
func (t Term) FormatDirectoryName() string {
	name := make([]byte, 0, 64)
	name = append(appendEscaped(name, t.Field.Name, isUnescapedInKey), '=')
	if t.Value.IsNull() {
		return string(append(name, hiveNullPartition...))
	}
	value := t.Field.FormatHuman(t.Value)
	looksNull := value == hiveNullPartition || strings.EqualFold(value, "null")
	return string(appendEscaped(name, value, func(c byte, first bool) bool {
		return IsUnreservedByte(c) && (!first || !looksNull)
	}))
}

// ParseDirectoryValue parses the part of a directory name after "=".
func (f Field) ParseDirectoryValue(raw string, zone *time.Location) (batch.Value, error) {
	if raw == hiveNullPartition {
		return batch.Value{}, nil
	}
	return f.ParseHuman(Unescape(raw), zone)
}

// CheckDirectoryName rejects a name that is too long for a directory listing.
func CheckDirectoryName(name string) error {
	if len(name) <= MaxDirectoryNameBytes {
		return nil
	}
	return errkind.TooLarge.Errorf("the directory name starting with %.40q has %d bytes, which exceeds the limit of %d",
		name, len(name), MaxDirectoryNameBytes)
}

// CheckDirectoryNames calls CheckDirectoryName for each level of a partition.
func (s Spec) CheckDirectoryNames(values []batch.Value) error {
	for i, field := range s.Fields {
		if !field.IsVoid() {
			if err := CheckDirectoryName(Term{field, values[i]}.FormatDirectoryName()); err != nil {
				return err
			}
		}
	}
	return nil
}

// IsUnreservedByte reports whether a byte needs no escaping in any name.
func IsUnreservedByte(c byte) bool {
	return (c|0x20)-'a' < 26 || c-'0' < 10 || c == '.' || c == '_' || c == '-'
}

// isUnescapedInKey escapes as few bytes as possible, because some readers do not decode keys. Readers
// skip a directory whose name starts with a dot or an underscore, including its rows.
func isUnescapedInKey(c byte, first bool) bool {
	if c == '.' || c == '_' {
		return !first
	}
	return c >= ' ' && c != 0x7f && strings.IndexByte(`/%=:\`, c) < 0
}

// appendEscaped percent-encodes the ASCII bytes that isUnescaped rejects, and bytes that are not valid UTF-8.
func appendEscaped(dst []byte, s string, isUnescaped func(c byte, first bool) bool) []byte {
	const digits = "0123456789ABCDEF"
	for i := 0; i < len(s); {
		c := s[i]
		_, size := utf8.DecodeRuneInString(s[i:])
		if size > 1 || c < utf8.RuneSelf && isUnescaped(c, i == 0) {
			dst = append(dst, s[i:i+size]...)
		} else {
			dst = append(dst, '%', digits[c>>4], digits[c&15])
		}
		i += size
	}
	return dst
}

// Unescape decodes part of a directory name as Hive does: a % without two hex digits is literal.
func Unescape(s string) string {
	if !strings.Contains(s, "%") {
		return s
	}
	var out []byte
	for i := 0; i < len(s); i++ {
		if s[i] == '%' && i+2 < len(s) {
			if c, err := strconv.ParseUint(s[i+1:i+3], 16, 8); err == nil {
				out = append(out, byte(c))
				i += 2
				continue
			}
		}
		out = append(out, s[i])
	}
	return string(out)
}
