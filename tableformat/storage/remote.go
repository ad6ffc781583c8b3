package storage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"icefs/cache"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/redact"
	"icefs/tableformat/base/retry"
)

// RemoteClient accesses one cluster or one bucket, in which names are absolute paths. Each method makes one attempt, returns
// soon after ctx ends, and marks retryable errors with retry.MarkTransient. Methods that Storage also has mean the same
// here.
type RemoteClient interface {
	// Endpoint distinguishes stores with the same authority in cache keys.
	Endpoint() string
	// Read copies exactly length bytes from offset to w, or the whole file if length is -1.
	Read(ctx context.Context, w io.Writer, name string, offset, length int64) error
	// Put durably writes a new file and creates its parent directories. A failure may leave a partial file.
	Put(ctx context.Context, name string, content *io.SectionReader) error
	// Publish must return errkind.CommitStateUnknown for any failure after which the file may exist, now or later.
	Publish(ctx context.Context, name string, data []byte) error
	Replace(ctx context.Context, name string, data []byte) error
	Stat(ctx context.Context, name string) (FileInfo, error)
	// List may return the entries in any order.
	List(ctx context.Context, dir string) ([]FileInfo, error)
	MkdirAll(ctx context.Context, dir string) error
	Remove(ctx context.Context, name string) error
}

// Driver creates the RemoteClient for an authority. It must not access the network.
type Driver func(ctx context.Context, authority string, props map[string]string) (RemoteClient, error)

var drivers = map[string]Driver{}

// Register, called from an init function, makes a driver serve these schemes.
func Register(driver Driver, schemes ...string) {
	for _, scheme := range schemes {
		drivers[scheme] = driver
	}
}

// remoteStorage implements Storage over the registered drivers. It adds timeouts, retries and the cache.
type remoteStorage struct {
	getProperties PropertiesFunc
	cache         *cache.Store

	connectionsMu sync.Mutex
	connections   *lru.Cache[string, *connection]

	// openFiles lets all readers of one file share its downloads. The key is the file's cache key.
	openFilesMu sync.Mutex
	openFiles   map[string]*blockFile
}

type connection struct {
	RemoteClient
	policy *retry.Policy
}

func newRemoteStorage(getProperties PropertiesFunc, diskCache *cache.Store) *remoteStorage {
	connections, _ := lru.New[string, *connection](64) // It fails only for a size below 1.
	return &remoteStorage{getProperties: getProperties, cache: diskCache, connections: connections, openFiles: map[string]*blockFile{}}
}

// connect runs before each request, since the credentials may have been renewed.
func (r *remoteStorage) connect(ctx context.Context, location string) (*connection, error) {
	scheme, authority, _ := SplitLocation(location)
	driver, ok := drivers[scheme]
	if !ok {
		return nil, errkind.Unsupported.Errorf("%s is not a supported store; use a local path, file:///, hdfs:// or s3://",
			redact.URIs(scheme+"://"+authority))
	}
	props, err := r.getProperties(ctx, location)
	if err != nil {
		return nil, err
	}
	key := fmt.Sprintf("%s://%s %q", scheme, authority, props)
	r.connectionsMu.Lock()
	defer r.connectionsMu.Unlock()
	if c, ok := r.connections.Get(key); ok {
		return c, nil
	}
	c := &connection{}
	if c.policy, err = retry.NewPolicy(props); err != nil {
		return nil, err
	}
	if c.RemoteClient, err = driver(ctx, authority, props); err != nil {
		return nil, err
	}
	r.connections.Add(key, c)
	return c, nil
}

func (r *remoteStorage) callWithRetry(ctx context.Context, op, location string,
	call func(ctx context.Context, c RemoteClient, name string) error) error {
	c, err := r.connect(ctx, location)
	if err == nil {
		_, _, name := SplitLocation(location)
		err = c.policy.Do(ctx, func(ctx context.Context) error { return call(ctx, c, name) })
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: redact.URIs(location), Err: err}
	}
	return nil
}

func (r *remoteStorage) ReadFile(ctx context.Context, location string) ([]byte, error) {
	var content bytes.Buffer
	err := r.callWithRetry(ctx, "read", location, func(ctx context.Context, c RemoteClient, name string) error {
		content.Reset()
		return c.Read(ctx, retry.NewKeepAliveWriter(ctx, &content), name, 0, -1)
	})
	if err != nil {
		return nil, err
	}
	return content.Bytes(), nil
}

// Publish retries after a lost response. Either the retry succeeds, or the file exists and its content shows whether an
// earlier attempt wrote it.
func (r *remoteStorage) Publish(ctx context.Context, location string, data []byte) error {
	isStateUnknown := false
	err := r.callWithRetry(ctx, "publish", location, func(ctx context.Context, c RemoteClient, name string) error {
		err := c.Publish(ctx, name, data)
		isStateUnknown = isStateUnknown || errors.Is(err, errkind.CommitStateUnknown)
		if !isStateUnknown || !errors.Is(err, fs.ErrExist) {
			return err
		}
		var found bytes.Buffer
		if err := c.Read(ctx, retry.NewKeepAliveWriter(ctx, &found), name, 0, -1); err != nil {
			return err
		}
		if bytes.Equal(found.Bytes(), data) {
			return nil
		}
		isStateUnknown = false
		return err
	})
	if err != nil && isStateUnknown {
		return errkind.CommitStateUnknown.Errorf("%v; it may or may not have been published", err)
	}
	return err
}

func (r *remoteStorage) Replace(ctx context.Context, location string, data []byte) error {
	return r.callWithRetry(ctx, "replace", location, func(ctx context.Context, c RemoteClient, name string) error {
		return c.Replace(ctx, name, data)
	})
}

func (r *remoteStorage) Stat(ctx context.Context, location string) (info FileInfo, err error) {
	err = r.callWithRetry(ctx, "stat", location, func(ctx context.Context, c RemoteClient, name string) (err error) {
		info, err = c.Stat(ctx, name)
		return err
	})
	return info, err
}

func (r *remoteStorage) List(ctx context.Context, dir string) (entries []FileInfo, err error) {
	err = r.callWithRetry(ctx, "list", dir, func(ctx context.Context, c RemoteClient, name string) (err error) {
		entries, err = c.List(ctx, name)
		return err
	})
	slices.SortFunc(entries, func(a, b FileInfo) int { return strings.Compare(a.Name, b.Name) })
	return entries, err
}

func (r *remoteStorage) MkdirAll(ctx context.Context, dir string) error {
	return r.callWithRetry(ctx, "mkdir", dir, func(ctx context.Context, c RemoteClient, name string) error {
		return c.MkdirAll(ctx, name)
	})
}

func (r *remoteStorage) Remove(ctx context.Context, location string) error {
	return r.callWithRetry(ctx, "remove", location, func(ctx context.Context, c RemoteClient, name string) error {
		return c.Remove(ctx, name)
	})
}
