package input

import (
	"bufio"
	"path"
	"slices"
	"strings"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/format/text"
)

const (
	exportSheetRemedy = "export the sheet as CSV in UTF-8, and insert that"
	recompressRemedy  = "decompress it, or compress it with gzip or zstd"
)

// unsupportedFormats are files that users try to insert as text. magic, if set, is their first bytes.
var unsupportedFormats = []struct {
	extensions          []string
	magic               string
	description, remedy string
}{
	{[]string{".xlsx", ".xlsm", ".xlsb", ".xls"}, "\xd0\xcf\x11\xe0", "an Excel workbook", exportSheetRemedy},
	{[]string{".ods", ".numbers"}, "", "a spreadsheet", exportSheetRemedy},
	{[]string{".zip"}, "", "a zip archive", "extract it with unzip, and insert the files in it"},
	{nil, "PK\x03\x04", "a zip archive or an Excel workbook", "extract the files in it with unzip, or " + exportSheetRemedy},
	{[]string{".tar", ".tgz"}, "", "a tar archive", "extract it with tar -xf, and insert the files in it"},
	{[]string{".7z"}, "7z\xbc\xaf", "a 7-Zip archive", "extract it, and insert the files in it"},
	{[]string{".rar"}, "Rar!\x1a", "a RAR archive", "extract it, and insert the files in it"},
	{[]string{".lz4"}, "\x04\x22\x4d\x18", "compressed with LZ4", recompressRemedy},
	{[]string{".snappy", ".lzo", ".br", ".lzma", ".z"}, "", "compressed with an unsupported codec", recompressRemedy},
	{[]string{".arrow", ".feather"}, "ARROW1\x00", "an Arrow IPC file", "convert it to Parquet"},
	{[]string{".sqlite", ".sqlite3"}, "SQLite format 3\x00", "an SQLite database", "export a table with sqlite3 -csv -header"},
	{[]string{".seq"}, "SEQ\x06", "a Hadoop sequence file", "convert it to text with hadoop fs -text"},
	{[]string{".xml"}, "", "XML", "convert it to CSV or JSON Lines"},
	{nil, "\xff\xfe\x00\x00", "UTF-32", "save it as UTF-8"},
	{nil, parquetMagic + "\x15", "Parquet", "name it *.parquet, without compression"},
	{nil, "ORC\x00", "ORC", "name it *.orc, without compression"},
	{nil, "Obj\x01", "Avro", "name it *.avro, without compression"},
}

// ExplainUnknownName returns why GetFormat does not accept a file name and what to do instead, or nil if it does.
func ExplainUnknownName(name string) error {
	if _, ok := GetFormat(name); ok {
		return nil
	}
	inner, _ := cutCompressionSuffix(strings.ToLower(name))
	if _, ok := formatsByExtension[path.Ext(inner)]; ok {
		return errkind.Invalid.Errorf("%s is a compressed %s file, but only text may be compressed: decompress it",
			text.Quote(name), path.Ext(inner))
	}
	for _, f := range unsupportedFormats {
		if slices.Contains(f.extensions, path.Ext(inner)) {
			return errkind.Invalid.Errorf("%s is %s, which icefs does not read: %s", text.Quote(name), f.description, f.remedy)
		}
	}
	return errkind.Invalid.Errorf("%s does not name a format: use %s", text.Quote(name), DescribeExtensions())
}

// checkSignature rejects content that is known not to be text.
func checkSignature(in *bufio.Reader) error {
	for _, f := range unsupportedFormats {
		if f.magic != "" && startsWith(in, f.magic) {
			return errkind.Invalid.Errorf("the file is not in a supported text format: it is %s; %s", f.description, f.remedy)
		}
	}
	return nil
}
