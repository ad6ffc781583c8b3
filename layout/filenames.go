package layout

import (
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/partition"
	"icefs/tableformat/scan"
)

// A file name always refers to the same bytes. It is the stored name if that contains a UUID and the file
// is served unchanged. Otherwise it is the stored name's stem and a hash of everything that determines the content.

const (
	hashLength    = 16
	maxStemLength = 120
)

func getExtension(format iceberg.FileFormat) string {
	switch format {
	case iceberg.OrcFile:
		return ".orc"
	case iceberg.AvroFile:
		return ".avro"
	}
	return ".parquet"
}

func (t *Tree) formatFileName(selection scan.Selection) string {
	if t.canUseStoredNames && len(selection.Filter) == 0 && len(selection.OmittedFieldIDs) == 0 && len(selection.Task.Deletes) == 0 {
		name := getBaseName(selection.Task.File.Path)
		if stem, ok := strings.CutSuffix(name, getExtension(selection.Task.File.Format)); ok && isUniqueStem(stem) {
			return strings.Clone(name) // The manifest reader reuses the path's memory.
		}
	}
	return t.formatHashedName(selection, 0)
}

// formatHashedName returns a name with a content hash. duplicateIndex distinguishes the entries of a file that was added twice.
func (t *Tree) formatHashedName(selection scan.Selection, duplicateIndex int) string {
	extension := getExtension(selection.Task.File.Format)
	stem := strings.TrimLeft(strings.TrimSuffix(getBaseName(selection.Task.File.Path), extension), "._")
	name := make([]byte, 0, maxStemLength+64)
	for _, c := range []byte(stem[:min(len(stem), maxStemLength)]) {
		if !partition.IsUnreservedByte(c) {
			c = '-'
		}
		name = append(name, c)
	}
	if len(name) == 0 {
		name = append(name, "data"...)
	}
	if duplicateIndex > 0 {
		name = strconv.AppendInt(append(name, '-'), int64(duplicateIndex), 10)
	}
	name = append(append(name, '-'), t.state.Scanner.GetContentKey(selection)[:hashLength]...)
	return string(append(name, extension...))
}

func getBaseName(path string) string { return path[strings.LastIndexByte(path, '/')+1:] }

// IsServedName reports whether a tree could have a file of this name.
func IsServedName(name string) bool {
	for _, extension := range [...]string{".parquet", ".orc", ".avro"} {
		if stem, ok := strings.CutSuffix(name, extension); ok {
			hashStart := len(stem) - hashLength
			return hashStart > 1 && stem[hashStart-1] == '-' && isHex(stem[hashStart:]) || isUniqueStem(stem)
		}
	}
	return false
}

// isUniqueStem reports whether stem is safe for every reader and contains a UUID, as Iceberg's
// writers generate it. Spark's part-* files have the same UUID in every partition.
func isUniqueStem(stem string) bool {
	if stem == "" || len(stem) > maxStemLength || stem[0] == '.' || stem[0] == '_' || strings.HasPrefix(stem, "part-") {
		return false
	}
	hasUUID := false
	for i := range len(stem) {
		if !partition.IsUnreservedByte(stem[i]) {
			return false
		}
		if stem[i] == '-' && !hasUUID && i >= 8 && i+28 <= len(stem) {
			s := stem[i-8:]
			hasUUID = s[13] == '-' && s[18] == '-' && s[23] == '-' &&
				isHex(s[:8]) && isHex(s[9:13]) && isHex(s[14:18]) && isHex(s[19:23]) && isHex(s[24:36])
		}
	}
	return hasUUID
}

// isHex uses a lookup table, because a branch on each digit is unpredictable.
func isHex(s string) bool {
	var invalidBits byte
	for i := range len(s) {
		invalidBits |= nonHexTable[s[i]]
	}
	return invalidBits == 0
}

var nonHexTable = func() (table [256]byte) {
	for c := range table {
		if !strings.ContainsRune("0123456789abcdef", rune(c)) {
			table[c] = 1
		}
	}
	return table
}()
