package storage

import (
	"context"

	"icefs/cache"
	"icefs/tableformat/base/errkind"
)

var localStorage Storage

// RegisterLocal, called from an init function, makes s serve the local file system.
func RegisterLocal(s Storage) { localStorage = s }

// PropertiesFunc returns Iceberg's FileIO properties for a remote location.
type PropertiesFunc func(ctx context.Context, location string) (map[string]string, error)

// New returns a Storage that sends each location to the back end of its scheme.
// With a nil cache, remote reads are not cached and uploads are buffered in memory.
func New(properties map[string]string, diskCache *cache.Store) Storage {
	return NewWithPropertiesFunc(func(context.Context, string) (map[string]string, error) { return properties, nil }, diskCache)
}

// NewWithPropertiesFunc is New for credentials that expire: it calls getProperties before each remote request.
func NewWithPropertiesFunc(getProperties PropertiesFunc, diskCache *cache.Store) Storage {
	if localStorage == nil {
		panic(`no local store is registered: import _ "icefs/tableformat/storage/local"`)
	}
	keepLocation := func(location string) (string, error) { return location, nil }
	return &router{local: localStorage, remote: newRemoteStorage(getProperties, diskCache), translate: keepLocation}
}

// NewRelocated returns a read-only Storage for a table whose metadata records recordedRoot and whose
// files were copied to actualRoot. Locations outside recordedRoot are not translated.
func NewRelocated(s Storage, recordedRoot, actualRoot string) Storage {
	_, _, recordedPath := SplitLocation(recordedRoot)
	translate := func(location string) (string, error) {
		root, resolved := recordedRoot, ResolveLocation(s, location)
		if getRoot(location) == "" { // It refers to the file system of recordedRoot.
			root = recordedPath
		} else {
			location = resolved
		}
		rest, ok := getRelativePath(root, location)
		// One root may be inside the other: the longer one applies.
		if !ok || IsWithin(actualRoot, location) && IsWithin(root, actualRoot) {
			return resolved, nil
		}
		return Join(actualRoot, rest), nil
	}
	errReadOnly := errkind.ReadOnly.Errorf("the table at %s is a copy of %s, so it is read-only", actualRoot, recordedRoot)
	return &router{local: s, remote: s, translate: translate, errReadOnly: errReadOnly}
}

// ResolveLocation returns the location at which s reads a file, or location itself if s cannot resolve it.
func ResolveLocation(s Storage, location string) string {
	if r, ok := s.(*router); ok {
		if resolved, err := r.translate(location); err == nil {
			return resolved
		}
	}
	return location
}

// router translates each location, and passes the call to the Storage for the result's scheme.
type router struct {
	local, remote Storage
	translate     func(location string) (string, error)
	errReadOnly   error // if set, the result of every write
	// resolver is set if translate is its method. WithDefaultRoot derives other resolvers from it.
	resolver *resolver
}

func (r *router) routeRead[T any](location string, call func(s Storage, resolved string) (T, error)) (result T, err error) {
	if location, err = r.translate(location); err != nil {
		return result, err
	}
	if scheme, authority, _ := SplitLocation(location); scheme == "file" && authority == "" {
		return call(r.local, location)
	}
	return call(r.remote, location)
}

func (r *router) routeWrite(location string, call func(s Storage, resolved string) error) error {
	if r.errReadOnly != nil {
		return r.errReadOnly
	}
	_, err := r.routeRead(location, func(s Storage, resolved string) (struct{}, error) { return struct{}{}, call(s, resolved) })
	return err
}

func (r *router) Open(ctx context.Context, location string, size int64) (File, error) {
	return r.routeRead(location, func(s Storage, resolved string) (File, error) { return s.Open(ctx, resolved, size) })
}

func (r *router) ReadFile(ctx context.Context, location string) ([]byte, error) {
	return r.routeRead(location, func(s Storage, resolved string) ([]byte, error) { return s.ReadFile(ctx, resolved) })
}

func (r *router) Stat(ctx context.Context, location string) (FileInfo, error) {
	return r.routeRead(location, func(s Storage, resolved string) (FileInfo, error) { return s.Stat(ctx, resolved) })
}

func (r *router) List(ctx context.Context, dir string) ([]FileInfo, error) {
	return r.routeRead(dir, func(s Storage, resolved string) ([]FileInfo, error) { return s.List(ctx, resolved) })
}

func (r *router) Create(ctx context.Context, location string) (Writer, error) {
	if r.errReadOnly != nil {
		return nil, r.errReadOnly
	}
	return r.routeRead(location, func(s Storage, resolved string) (Writer, error) { return s.Create(ctx, resolved) })
}

// Sync passes all locations to r.local, which ignores the remote ones.
func (r *router) Sync(ctx context.Context, locations []string) (err error) {
	if r.errReadOnly != nil {
		return r.errReadOnly
	}
	resolved := make([]string, len(locations))
	for i, location := range locations {
		if resolved[i], err = r.translate(location); err != nil {
			return err
		}
	}
	return r.local.Sync(ctx, resolved)
}

func (r *router) Publish(ctx context.Context, location string, data []byte) error {
	return r.routeWrite(location, func(s Storage, resolved string) error { return s.Publish(ctx, resolved, data) })
}

func (r *router) Replace(ctx context.Context, location string, data []byte) error {
	return r.routeWrite(location, func(s Storage, resolved string) error { return s.Replace(ctx, resolved, data) })
}

func (r *router) MkdirAll(ctx context.Context, dir string) error {
	return r.routeWrite(dir, func(s Storage, resolved string) error { return s.MkdirAll(ctx, resolved) })
}

func (r *router) Remove(ctx context.Context, location string) error {
	return r.routeWrite(location, func(s Storage, resolved string) error { return s.Remove(ctx, resolved) })
}
