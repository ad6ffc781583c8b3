// Package scan reads a data file's live rows, and materializes files from them.
//
// A stored file often differs from what the table shows: rows were deleted, columns were renamed
// or added, or only some rows belong in a directory (a file split). A Selection says what to
// show of one file. A Reader serves it as rows (scanner.go), as text (text.go) or as a Parquet
// file, in the cheapest mode that is correct for a reader that knows only paths and column names:
//
//   - stored: the file itself;
//   - spliced: its column chunks under a new footer, plus a constant chunk for each
//     missing column (splice.go);
//   - rewritten: a new file in the cache. One pass builds all splits of a file (rewrite.go).
//
// The bytes depend only on the Selection's content key: not on timing, the cache's contents or
// which split was requested first. So a size can be cached, and an evicted file can be rebuilt
// while a reader has already read part of it.
package scan

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/dustin/go-humanize"

	"icefs/cache"
	"icefs/tableformat/base/cpu"
	"icefs/tableformat/base/ctxmutex"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/ttlmap"
	"icefs/tableformat/datafile"
	"icefs/tableformat/partition"
	"icefs/tableformat/storage"
)

// cacheVersion prefixes every cache key. Raise it with any change to the bytes of
// materialized files, including changes to the Parquet writer.
const cacheVersion = "scan/5/"

const (
	maxDeleteCacheBytes = 128 << 20
	maxPlanCacheBytes   = 4 << 20
)

// workerCount is the number of goroutines for one request.
var workerCount = min(cpu.Count, 8)

// Store is what the readers of all tables share.
type Store struct {
	cache        *cache.Store
	positions    *cache.LRU[string, positionsByFile]
	equalityKeys *cache.LRU[string, equalityKeySet]
	plans        *cache.LRU[string, servingPlan]
	// keyLocks lets one caller at a time compute the cache entry or run the pass of a key.
	keyLocks ctxmutex.Keyed

	// passCounts has, by data file, the number of passes in the current table scan.
	passCounts ttlmap.Map[string, int]
	// scannedBytes has, by table UUID, the total size of the data files in passCounts.
	scannedBytes    ttlmap.Map[string, int64]
	retainingTables ttlmap.Map[string, struct{}]
}

// NewStore returns a Store that caches in c.
func NewStore(c *cache.Store) *Store {
	return &Store{
		cache:        c,
		positions:    cache.NewLRU[string](maxDeleteCacheBytes, positionsByFile.getWeight),
		equalityKeys: cache.NewLRU[string](maxDeleteCacheBytes, equalityKeySet.getWeight),
		plans:        cache.NewLRU[string](maxPlanCacheBytes, servingPlan.getWeight),
	}
}

// Reader reads the files of one version of a table. It is safe for concurrent use.
type Reader struct {
	store    *Store
	storage  storage.Storage
	metadata table.Metadata

	mappingJSON    string
	getNameMapping func() (iceberg.NameMapping, error)
	getHistory     func() *schemaHistory
}

// NewReader returns the Reader of a table's version.
func (s *Store) NewReader(files storage.Storage, m table.Metadata) *Reader {
	r := &Reader{store: s, storage: files, metadata: m, mappingJSON: m.Properties()[table.DefaultNameMappingKey]}
	r.getNameMapping = sync.OnceValues(func() (iceberg.NameMapping, error) { return parseNameMapping(r.mappingJSON) })
	r.getHistory = sync.OnceValue(func() *schemaHistory { return newSchemaHistory(m) })
	return r
}

// CheckFitsCache fails if bytesToRead exceeds the size limit of the cache.
func (r *Reader) CheckFitsCache(bytesToRead int64) error {
	if bytesToRead > r.store.cache.Limit() {
		return r.newTooLargeError("would have to read " + humanize.IBytes(uint64(bytesToRead)) + ",")
	}
	return nil
}

// openOrBuild opens or builds a file in the cache. After a file has exceeded the size limit,
// later calls for its key fail without building, until the limit changes.
func (r *Reader) openOrBuild(ctx context.Context, key string, bytesToRead int64, build func(context.Context, *os.File) error) (*cache.File, error) {
	tooLargeKey := fmt.Sprintf("%s/over %d", key, r.store.cache.Limit())
	file, err := r.store.cache.OpenOrBuild(ctx, key, func(ctx context.Context, w *os.File) error {
		if _, isTooLarge := r.store.cache.Get(tooLargeKey); isTooLarge {
			return cache.ErrTooLarge
		}
		if err := r.CheckFitsCache(bytesToRead); err != nil {
			return err
		}
		return build(ctx, w)
	})
	if errors.Is(err, cache.ErrTooLarge) {
		r.store.cache.Put(tooLargeKey, nil)
		return nil, r.newTooLargeError("file takes")
	}
	return file, err
}

func (r *Reader) newTooLargeError(subject string) error {
	return errkind.TooLarge.Errorf("this %s more than --cache-size (%s): read TABLE@stored, run compact, or stream the rows with icefs cat",
		subject, humanize.IBytes(uint64(r.store.cache.Limit())))
}

func (r *Reader) getCacheKey(kind, key string) string {
	return cacheVersion + kind + "/" + r.getHistory().tableUUID + "/" + key
}

// getSpec returns the spec that wrote f.
func (r *Reader) getSpec(f *datafile.File) (partition.Spec, error) {
	spec, ok := r.getHistory().specs[f.SpecID]
	if !ok || len(spec.Fields) != len(f.Partition) {
		return spec, fmt.Errorf("%s: its partition tuple does not match spec %d of the table", f.Path, f.SpecID)
	}
	return spec, nil
}
