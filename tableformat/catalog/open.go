package catalog

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"icefs/cache"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/redact"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/storage"
)

// Config selects and configures a catalog.
type Config struct {
	// URI is "hadoop", which is also the default, or the address of a catalog.
	URI string
	// Warehouse is the root location of new tables, as the user wrote it. For a REST catalog it may be a name.
	Warehouse string
	// Properties are Iceberg's catalog and FileIO properties.
	Properties map[string]string
	Cache      *cache.Store
	// ReadOnly keeps Open from creating a missing warehouse or database.
	ReadOnly bool
}

// Opener connects to one kind of catalog, and fails if its address or credentials are wrong.
type Opener func(ctx context.Context, config Config) (Catalog, error)

var openers = map[string]Opener{}

// Register, called from an init function, makes an opener serve the URIs with these schemes.
func Register(opener Opener, schemes ...string) {
	for _, scheme := range schemes {
		openers[scheme] = opener
	}
}

// Open connects to a catalog. It makes no retries, so a configuration error is reported immediately.
func Open(ctx context.Context, config Config) (Catalog, error) {
	config.URI = strings.TrimPrefix(config.URI, "jdbc:")
	scheme, _, _ := strings.Cut(config.URI, ":")
	opener, ok := openers[strings.ToLower(scheme)]
	if !ok {
		return nil, errkind.Invalid.Errorf("%q is not a kind of catalog; use hadoop, thrift://HOST:PORT, http(s)://…, sqlite:FILE or postgres://…", scheme)
	}
	if err := checkProperties(config.Properties); err != nil {
		return nil, err
	}
	return opener(retry.WithSingleAttempt(ctx), config)
}

// OpenWarehouse checks that the warehouse is accessible, and returns its storage and absolute location. Both are also valid
// if the error is fs.ErrNotExist.
func OpenWarehouse(ctx context.Context, config Config) (storage.Storage, string, error) {
	location := config.Warehouse
	scheme, authority, name := storage.SplitLocation(location)
	switch {
	case location == "":
		return nil, "", errkind.Invalid.Errorf("the warehouse location is empty")
	case scheme != "file" && (strings.Contains(authority, "@") || redact.URIs(location) != location):
		return nil, "", errkind.Invalid.Errorf("the warehouse's location is written into every table and must hold no credentials; give them as properties")
	case scheme == "file" && authority != "":
		return nil, "", errkind.Invalid.Errorf("%s names the host %q; a local warehouse is a path, or file:///PATH with three slashes", location, authority)
	case scheme == "file":
		absolute, err := filepath.Abs(name)
		if err != nil {
			return nil, "", err
		}
		location = strings.TrimSuffix(location, name) + absolute
	case name != "/":
		location = strings.TrimRight(location, "/")
	}
	s := storage.WithDefaultFS(storage.New(config.Properties, config.Cache), config.Properties)
	s = storage.WithDefaultRoot(storage.WithDefaultRoot(s, "file:/"), location)
	location = storage.ResolveLocation(s, location)
	info, err := s.Stat(ctx, location)
	if err != nil {
		return s, location, fmt.Errorf("cannot open the warehouse: %w", err)
	}
	if !info.IsDir {
		return nil, "", errkind.Invalid.Errorf("the warehouse %s is a file, not a directory", location)
	}
	return s, location, nil
}
