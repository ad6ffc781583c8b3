// Package mountpath handles slash-separated paths relative to the mount point, which is "".
// Unlike package path it never cleans them, so every name keeps its bytes.
package mountpath

import (
	"slices"
	"strings"
)

// Join joins the parts that are not empty. It modifies the slice parts.
func Join(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "/")
}

// Split separates the last name from its parent directory.
func Split(path string) (parent, name string) {
	slash := strings.LastIndexByte(path, '/')
	return path[:max(slash, 0)], path[slash+1:]
}

// Contains reports whether path is dir or lies below it.
func Contains(dir, path string) bool {
	rest, hasPrefix := strings.CutPrefix(path, dir)
	return hasPrefix && (dir == "" || rest == "" || rest[0] == '/')
}

// AppendName returns names and name in a new slice.
func AppendName(names []string, name string) []string { return append(slices.Clip(names), name) }
