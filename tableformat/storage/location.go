package storage

import (
	"crypto/rand"
	"io/fs"
	"os"
	"path"
	"strings"
)

// SplitLocation splits a location without decoding it. The scheme is in lower case, and is "file" for a plain path.
func SplitLocation(location string) (scheme, authority, name string) {
	scheme, rest, ok := strings.Cut(location, ":")
	if !ok || !isScheme(scheme) {
		return "file", "", location
	}
	scheme = strings.ToLower(scheme)
	if scheme != "file" && !strings.HasPrefix(rest, "/") {
		return "file", "", location
	}
	rest, ok = strings.CutPrefix(rest, "//")
	if !ok {
		return scheme, "", rest
	}
	authority, name, _ = strings.Cut(rest, "/")
	if scheme == "file" && authority == "localhost" {
		authority = ""
	}
	return scheme, authority, "/" + name
}

func isScheme(s string) bool {
	for i, c := range s {
		isLetter := c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z'
		if !isLetter && (i == 0 || !strings.ContainsRune("0123456789+-.", c)) {
			return false
		}
	}
	return s != ""
}

// Join appends names to a location, with one slash before each.
func Join(base string, elems ...string) string {
	for _, elem := range elems {
		if elem != "" {
			base = strings.TrimSuffix(base, "/") + "/" + strings.TrimPrefix(elem, "/")
		}
	}
	return base
}

// Canonicalize returns the form of a location in which equal locations compare equal: a plain path for file:, s3 for s3a and
// s3n, no default HDFS port, and no empty, "." or ".." segments.
func Canonicalize(location string) string {
	scheme, authority, name := SplitLocation(location)
	name = path.Clean(name)
	switch scheme {
	case "file":
		if authority == "" {
			return name
		}
	case "s3a", "s3n":
		scheme = "s3"
	case "hdfs":
		authority = strings.TrimSuffix(authority, ":8020")
	}
	return scheme + "://" + authority + strings.TrimSuffix(name, "/")
}

// IsWithin reports whether location is root or is below it.
func IsWithin(root, location string) bool {
	_, ok := getRelativePath(root, location)
	return ok
}

// MayContain is IsWithin for locations from different writers. It resolves links and bind mounts, and returns true if it
// cannot decide: one cluster can have several authorities, and a relative location has an unknown base.
func MayContain(root, location string) bool {
	rootScheme, rootAuthority, rootName := SplitLocation(Canonicalize(root))
	scheme, authority, name := SplitLocation(Canonicalize(location))
	switch {
	case rootScheme == "s3" && scheme == "s3" && rootAuthority != authority:
		return false
	case IsWithin(rootName, name), IsRelative(location):
		return true
	case rootScheme != "file" || scheme != "file":
		return false
	}
	rootInfo, err := os.Stat(rootName)
	return err == nil && containsFile(listAncestors(name), rootInfo)
}

func getRelativePath(root, location string) (string, bool) {
	root, location = Canonicalize(root), Canonicalize(location)
	if root == location {
		return "", true
	}
	return strings.CutPrefix(location, strings.TrimSuffix(root, "/")+"/")
}

// NewTempLocation returns an unused hidden name in the directory of location.
func NewTempLocation(location string) string {
	dir, _ := path.Split(location)
	return dir + "." + rand.Text() + ".tmp"
}

// GetChecksumLocation returns the location of the checksum file that Hadoop may keep for a file.
func GetChecksumLocation(location string) string {
	dir, name := path.Split(location)
	return dir + "." + name + ".crc"
}

// IsSameFile reports whether two locations name one file or directory. It compares their canonical
// forms and, if both are local, their inodes, which covers links and bind mounts.
func IsSameFile(a, b string) bool {
	if Canonicalize(a) == Canonicalize(b) {
		return true
	}
	var infos [2]fs.FileInfo
	for i, location := range []string{a, b} {
		scheme, _, name := SplitLocation(location)
		if scheme != "file" || !path.IsAbs(name) {
			return false
		}
		var err error
		if infos[i], err = os.Stat(name); err != nil {
			return false
		}
	}
	return os.SameFile(infos[0], infos[1])
}
