package vfs

import (
	"strings"

	"icefs/fusefs/ingest"
	"icefs/tableformat/format/text"
)

// Names through which the client commands reach the daemon.
const (
	// ResultFileName reads, in any directory, as the caller's latest [OperationResult].
	ResultFileName = ".icefs-outcome"
	// StreamName, with .csv or .jsonl, streams a directory's rows. Its size is not known.
	StreamName = ".icefs-stream"
	// LoadFileName is opened for reading and writing, and then carries one load. See package loader.
	LoadFileName = ".icefs-load"
)

const (
	ctlName  = ".ctl"
	metaName = ".meta"
	rowsName = ".rows"
)

var textEncodings = map[string]text.Encoding{".csv": text.CSV, ".jsonl": text.JSONL}

// parseTextName succeeds if name is stem with the extension of a text encoding.
func parseTextName(name, stem string) (text.Encoding, bool) {
	extension, hasStem := strings.CutPrefix(name, stem)
	encoding, isKnown := textEncodings[extension]
	return encoding, hasStem && isKnown
}

func isReserved(name string) bool {
	_, isRows := parseTextName(name, rowsName)
	_, isStream := parseTextName(name, StreamName)
	return isRows || isStream || ingest.IsWriteModeName(name) || name == ctlName || name == metaName || name == ResultFileName || name == LoadFileName
}
