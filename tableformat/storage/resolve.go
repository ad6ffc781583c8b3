package storage

import (
	"path"
	"strings"
	"sync"

	"icefs/tableformat/base/errkind"
)

const localRoot = "file:"

// resolver qualifies a location without a scheme, or an hdfs: location without an authority.
// Hadoop takes the missing part from fs.defaultFS, and the Iceberg spec from the table's location.
type resolver struct {
	base Storage
	// defaultRoot is the root of the table's or the warehouse's file system, or "" if no location names one.
	defaultRoot  string
	getDefaultFS func() (string, error)
}

func (r *resolver) newRouter() Storage {
	return &router{local: r.base, remote: r.base, translate: r.qualify, resolver: r}
}

// WithDefaultFS returns a Storage that resolves unqualified locations by fs.defaultFS, from properties or HADOOP_CONF_DIR.
func WithDefaultFS(s Storage, properties map[string]string) Storage {
	return (&resolver{base: s, getDefaultFS: sync.OnceValues(func() (string, error) { return loadDefaultFS(properties) })}).newRouter()
}

// WithDefaultRoot returns s for a table or warehouse on the file system of location. If location has no scheme, s keeps its default root.
func WithDefaultRoot(s Storage, location string) Storage {
	derived := resolver{base: s, getDefaultFS: func() (string, error) { return "", nil }}
	if parent, ok := s.(*router); ok && parent.resolver != nil {
		derived = *parent.resolver
	}
	if getRoot(location) != "" {
		derived.defaultRoot = getRoot(ResolveLocation(derived.newRouter(), location))
	}
	return derived.newRouter()
}

// getRoot returns the scheme and authority of a location, or "" if it has no scheme.
func getRoot(location string) string {
	switch scheme, authority, name := SplitLocation(location); {
	case name == location:
		return ""
	case scheme == "file" && authority == "":
		return localRoot
	default:
		return scheme + "://" + authority
	}
}

// IsRelative reports whether location has neither a scheme nor a leading slash.
func IsRelative(location string) bool { return !path.IsAbs(location) && getRoot(location) == "" }

func (r *resolver) qualify(location string) (string, error) {
	scheme, authority, name := SplitLocation(location)
	hasScheme := name != location
	switch {
	case scheme == "file" && !path.IsAbs(name):
		return "", errkind.Unsupported.Errorf("the location %q is relative to the working directory of its writer, which the table does not record", location)
	case hasScheme && (scheme != "hdfs" || authority != ""), !hasScheme && r.defaultRoot == localRoot:
		return location, nil
	}
	defaultFS, err := r.getDefaultFS()
	if err != nil {
		return "", err
	}
	isHDFS := func(root string) bool { return strings.HasPrefix(root, "hdfs://") }
	switch {
	case defaultFS != "" && (!hasScheme || isHDFS(defaultFS)):
		return defaultFS + name, nil
	case isHDFS(r.defaultRoot):
		return r.defaultRoot + name, nil
	case hasScheme || r.defaultRoot == "":
		return location, nil
	}
	return "", errkind.Unsupported.Errorf("the location %q has no scheme, and the table is in %s: "+
		"use a full URI, or name its file system with --property fs.defaultFS=URI", location, r.defaultRoot)
}

// ResolveWriteDirectory returns the directory that a table property such as write.data.path names.
// As the Iceberg spec says, a relative one is below tableLocation.
func ResolveWriteDirectory(s Storage, tableLocation, directory string) string {
	// The Iceberg spec does not allow "..". Such a directory stays relative, so that qualify rejects it.
	if cleaned := path.Clean(directory); IsRelative(directory) && !strings.HasPrefix(cleaned+"/", "../") {
		directory = Join(tableLocation, path.Clean("/"+cleaned))
	}
	return strings.TrimRight(ResolveLocation(s, directory), "/")
}
