package daemon

// The names that this file computes are stored data: a different name loses the user's scratch files.
// So its rules are frozen at release 0.1.0. Do not replace them with redact.URIs or storage.Canonicalize, which may change.

import (
	"crypto/sha256"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"icefs/cmd/icefs/internal/mountpoint"
)

// formatMountDirName returns the name of the default cache and state directories of mountPoint.
func formatMountDirName(mountPoint string) string {
	return fmt.Sprintf("%.40s-%s", filepath.Base(mountPoint), hashName(mountPoint))
}

// getWarehouseStateDir returns the directory for scratch files and copies of load histories. Each warehouse
// has its own, so that they never appear in another warehouse that is later mounted at the same mount point.
func (o *Options) getWarehouseStateDir() (_ string, err error) {
	warehouse := normalizeLocation(maskCredentials(o.Warehouse))
	if localPath, isLocal := o.getLocalWarehousePath(); isLocal {
		warehouse, err = mountpoint.ResolvePath(localPath)
	}
	return filepath.Join(o.StateDir, "warehouse-"+hashName(maskCredentials(o.Catalog)+"\x00"+warehouse)), err
}

func hashName(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) }

// maskCredentials makes the result independent of the password and secret parameters of uri.
func maskCredentials(uri string) string {
	secretParameter := regexp.MustCompile(`(?i)([?&;\s"][\w.-]*(?:secret|passw(?:or)?d|passphrase|token|credential|authorization|` +
		`signature|(?:access|account|api|private|shared|sse|encryption)[._-]?key|connection-string)[\w.-]*=)[^&\s]*`)
	password := regexp.MustCompile(`(\w+://[^:/@\s]*:)\S*@`)
	hdfsPort := regexp.MustCompile(`^hdfs://[^:]*:\d+/`) // hdfs://host:8020/user/ann@REALM has no password.
	return password.ReplaceAllStringFunc(secretParameter.ReplaceAllString(uri, "${1}***"), func(match string) string {
		if hdfsPort.MatchString(match) {
			return match
		}
		return password.ReplaceAllString(match, "${1}***@")
	})
}

// normalizeLocation returns the same string for equivalent forms of a remote location.
func normalizeLocation(location string) string {
	match := regexp.MustCompile(`(?s)^([a-zA-Z][a-zA-Z0-9+.-]*):/(?:/([^/]*))?(.*)`).FindStringSubmatch(location)
	if match == nil {
		return location // a warehouse name in a REST catalog
	}
	scheme, authority := strings.ToLower(match[1]), match[2]
	switch scheme {
	case "s3a", "s3n":
		scheme = "s3"
	case "hdfs":
		authority = strings.TrimSuffix(authority, ":8020")
	}
	return scheme + "://" + authority + strings.TrimSuffix(path.Clean("/"+match[3]), "/")
}
