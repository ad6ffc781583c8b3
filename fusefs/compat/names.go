package compat

import (
	"slices"
	"strings"
	"time"
)

const (
	// HadoopTemporaryDirectory is where Hadoop's committers keep a job's unfinished output.
	HadoopTemporaryDirectory = "_temporary"
	// SparkStagingPrefix starts the directory of Spark's dynamic overwrite, which then deletes
	// and renames one partition at a time.
	SparkStagingPrefix = ".spark-staging-"

	hadoopChecksumSuffix = ".crc"
	duckDBPrefix         = "tmp_"
)

var (
	temporarySuffixes = []string{".tmp", ".part", ".partial", ".filepart", ".crdownload", "._COPYING_"}
	markerNames       = []string{"_SUCCESS", "_metadata", "_common_metadata", ".DS_Store"}
)

// TrimTemporarySuffix removes the suffixes with which tools mark an unfinished file.
func TrimTemporarySuffix(name string) string {
	for _, suffix := range temporarySuffixes {
		name = strings.TrimSuffix(name, suffix)
	}
	return name
}

// IsMarker reports whether name is that of a marker or checksum file, which tools write beside data files.
func IsMarker(name string) bool {
	return strings.HasSuffix(name, hadoopChecksumSuffix) || slices.Contains(markerNames, name)
}

// ParseChecksumName returns NAME for Hadoop's .NAME.crc.
func ParseChecksumName(name string) (subject string, isChecksum bool) {
	subject, isHidden := strings.CutPrefix(name, ".")
	subject, isChecksum = strings.CutSuffix(subject, hadoopChecksumSuffix)
	return subject, isHidden && isChecksum
}

// ParseRsyncName returns NAME for rsync's temporary .NAME.XXXXXX.
func ParseRsyncName(name string) (target string, isTemporary bool) {
	if dot := len(name) - len(".XXXXXX"); dot > 1 && name[0] == '.' && name[dot] == '.' {
		return name[1:dot], true
	}
	return "", false
}

// IsRsyncPartial recognises the incomplete file that rsync --partial renames after a signal.
func IsRsyncPartial(name string, modTime time.Time) bool {
	_, isTemporary := ParseRsyncName(name)
	return isTemporary && modTime.Unix() == 0
}

// TrimDuckDBPrefix returns NAME for tmp_NAME, which DuckDB writes in order to replace NAME.
func TrimDuckDBPrefix(name string) string { return strings.TrimPrefix(name, duckDBPrefix) }
