package partition

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"net/url"
	"strings"

	"icefs/tableformat/batch"
)

// maxSegmentBytes is the name length limit of local filesystems and HDFS.
const maxSegmentBytes = 255

// javaEscapes converts the output of url.QueryEscape to that of Java's URLEncoder.
var javaEscapes = strings.NewReplacer("%2A", "*", "~", "%7E")

// FormatStoragePath returns the directory of a partition's files, relative to the table's data
// location. It is empty for a spec without fields.
func (s Spec) FormatStoragePath(values []batch.Value) string {
	return s.formatPath(values, func(f Field, v batch.Value) string {
		if f.IsBinary() && !v.IsNull() {
			return base64.StdEncoding.EncodeToString([]byte(v.Bytes()))
		}
		return f.FormatHuman(v)
	})
}

// FormatDisplayPath is FormatStoragePath with binary values in hexadecimal, as everywhere in a mount.
func (s Spec) FormatDisplayPath(values []batch.Value) string {
	return s.formatPath(values, Field.FormatHuman)
}

func (s Spec) formatPath(values []batch.Value, format func(Field, batch.Value) string) string {
	segments := make([]string, len(s.Fields))
	for i, f := range s.Fields {
		segments[i] = shortenSegment(javaEscapes.Replace(url.QueryEscape(f.Name) + "=" + url.QueryEscape(format(f, values[i]))))
	}
	return strings.Join(segments, "/")
}

func shortenSegment(segment string) string {
	if len(segment) <= maxSegmentBytes {
		return segment
	}
	sum := sha256.Sum256([]byte(segment))
	suffix := "-" + hex.EncodeToString(sum[:8])
	prefix := segment[:maxSegmentBytes-len(suffix)]
	if cut := strings.LastIndexByte(prefix, '%'); cut >= len(prefix)-2 {
		prefix = prefix[:cut]
	}
	return prefix + suffix
}
