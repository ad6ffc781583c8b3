package metadata

import (
	"cmp"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/storage"
)

const (
	// PlainSuffix and GzipSuffix end the names of the metadata files that icefs writes.
	PlainSuffix      = ".metadata.json"
	GzipSuffix       = ".gz.metadata.json"
	legacyGzipSuffix = ".metadata.json.gz"
)

// Suffixes lists every suffix that a metadata file can have.
var Suffixes = []string{PlainSuffix, GzipSuffix, legacyGzipSuffix}

// HasFileSuffix reports whether a name or location ends in one of Suffixes.
func HasFileSuffix(name string) bool {
	return strings.HasSuffix(name, PlainSuffix) || strings.HasSuffix(name, legacyGzipSuffix)
}

// GetFileSuffix returns the suffix for the table's write.metadata.compression-codec.
func GetFileSuffix(m table.Metadata) string {
	if strings.EqualFold(m.Properties()[table.MetadataCompressionKey], "gzip") {
		return GzipSuffix
	}
	return PlainSuffix
}

// ParseHadoopNumber returns N of vN.metadata.json, with any of Suffixes, or 0.
func ParseHadoopNumber(name string) int {
	for _, suffix := range Suffixes {
		digits := strings.TrimSuffix(strings.TrimPrefix(name, "v"), suffix)
		if n, err := strconv.Atoi(digits); err == nil && n > 0 && name == FormatHadoopName(n, suffix) {
			return n
		}
	}
	return 0
}

// IsHadoopVersionFile reports whether the base name of location is vN with one of Suffixes.
func IsHadoopVersionFile(location string) bool { return ParseHadoopNumber(path.Base(location)) > 0 }

// FormatHadoopName is the inverse of ParseHadoopNumber.
func FormatHadoopName(number int, suffix string) string { return "v" + strconv.Itoa(number) + suffix }

// IsMetadataFile reports whether info is a file whose name ends in one of Suffixes.
func IsMetadataFile(info storage.FileInfo) bool {
	return !info.IsDir && HasFileSuffix(info.Name)
}

// Java's Hadoop catalog first writes UUID.metadata.json, which must not match.
var metastoreNamePattern = regexp.MustCompile(`^(\d{5,})-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\.`)

// ParseMetastoreNumber returns N of NNNNN-UUID.metadata.json, the name that all other catalogs use, or -1.
func ParseMetastoreNumber(name string) int {
	if match := metastoreNamePattern.FindStringSubmatch(name); match != nil {
		if number, err := strconv.Atoi(match[1]); err == nil {
			return number
		}
	}
	return -1
}

// CompareVersionNumbers orders metadata files by the version numbers in their names.
func CompareVersionNumbers(a, b ListedFile) int {
	return cmp.Or(cmp.Compare(ParseMetastoreNumber(a.Name), ParseMetastoreNumber(b.Name)),
		cmp.Compare(ParseHadoopNumber(a.Name), ParseHadoopNumber(b.Name)))
}

var writerNamePattern = regexp.MustCompile(`(?i)[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|\.tmp$`)

// IsWriterFileName reports whether name contains a UUID, as the names of all files from Iceberg writers do, or ends in .tmp.
func IsWriterFileName(name string) bool { return writerNamePattern.MatchString(name) }
