package storage

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// OverlapChecker applies MayContain, in both directions, to some roots and many directories. It
// takes about one system call for each local directory, and caches results: use it for one operation.
type OverlapChecker struct {
	roots []string
	// rootInfos describes the local roots, and ancestorInfos the local roots and their ancestors.
	rootInfos, ancestorInfos []fs.FileInfo
	rootPaths                []string // of all roots, without scheme and authority
	isInRootCache            sync.Map // by local path
}

// NewOverlapChecker returns a checker that is safe for concurrent use.
func NewOverlapChecker(roots []string) *OverlapChecker {
	c := &OverlapChecker{roots: roots}
	for _, root := range roots {
		scheme, _, name := SplitLocation(Canonicalize(root))
		c.rootPaths = append(c.rootPaths, strings.TrimSuffix(name, "/")+"/")
		if scheme != "file" {
			continue
		}
		if info, err := os.Stat(name); err == nil {
			c.rootInfos = append(c.rootInfos, info)
		}
		c.ancestorInfos = append(c.ancestorInfos, listAncestors(name)...)
	}
	return c
}

// listAncestors stats a local path and the ancestors of its target, and skips the missing ones.
func listAncestors(name string) (infos []fs.FileInfo) {
	for dir := name; ; dir = path.Dir(dir) {
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			dir = resolved
		}
		if info, err := os.Stat(dir); err == nil {
			infos = append(infos, info)
		}
		if dir == path.Dir(dir) {
			return infos
		}
	}
}

func containsFile(infos []fs.FileInfo, info fs.FileInfo) bool {
	return slices.ContainsFunc(infos, func(other fs.FileInfo) bool { return os.SameFile(info, other) })
}

// MayOverlap reports whether directory may contain a root or lie in one.
func (c *OverlapChecker) MayOverlap(directory string) bool {
	if scheme, _, name := SplitLocation(Canonicalize(directory)); scheme == "file" && path.IsAbs(name) {
		prefix := strings.TrimSuffix(name, "/") + "/"
		isNested := func(root string) bool { return strings.HasPrefix(root, prefix) || strings.HasPrefix(prefix, root) }
		if info, err := os.Lstat(name); err == nil && info.IsDir() && !slices.ContainsFunc(c.rootPaths, isNested) {
			return containsFile(c.ancestorInfos, info) || c.isInRoot(path.Dir(name))
		}
	}
	return slices.ContainsFunc(c.roots, func(root string) bool { return MayContain(root, directory) || MayContain(directory, root) })
}

func (c *OverlapChecker) isInRoot(name string) bool {
	if cached, ok := c.isInRootCache.Load(name); ok {
		return cached.(bool)
	}
	var isInside bool
	if info, err := os.Lstat(name); err == nil && info.IsDir() && name != "/" {
		isInside = containsFile(c.rootInfos, info) || c.isInRoot(path.Dir(name))
	} else {
		isInside = slices.ContainsFunc(c.roots, func(root string) bool { return MayContain(root, name) })
	}
	c.isInRootCache.Store(name, isInside)
	return isInside
}
