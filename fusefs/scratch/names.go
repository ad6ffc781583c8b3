package scratch

import (
	"strings"

	"icefs/fusefs/compat"
	"icefs/tableformat/input"
)

// IsScratchName reports whether name is hidden or temporary, so that writing it inserts nothing.
func IsScratchName(name string) bool {
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "_") || compat.TrimTemporarySuffix(name) != name
}

// GuessFinalName returns the data file name that a scratch file will most likely be renamed to.
func GuessFinalName(name string) (finalName string, format input.Format, isData bool) {
	if compat.IsMarker(name) {
		return "", format, false
	}
	finalName = compat.TrimTemporarySuffix(name)
	if format, isData = input.GetFormat(finalName); !isData {
		finalName, _ = compat.ParseRsyncName(finalName)
		format, isData = input.GetFormat(finalName)
	}
	return finalName, format, isData
}
