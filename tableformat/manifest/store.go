package manifest

import (
	"fmt"

	"github.com/google/uuid"

	"icefs/cache"
)

// The limits of the in-memory caches, for all tables together.
const (
	indexCacheBytes     = 192 << 20
	detailCacheBytes    = 32 << 20
	listCacheBytes      = 8 << 20
	deleteCacheBytes    = 64 << 20
	partitionCacheBytes = 32 << 20
)

// Store holds the decoded manifests of all tables.
type Store struct {
	disk          *cache.Store
	indexes       *cache.LRU[fileKey, *manifestIndex]
	detailChunks  *cache.LRU[chunkKey, []byte]
	lists         *cache.LRU[fileKey, []Manifest]
	deleteIndexes *cache.LRU[[32]byte, *deleteIndex]

	partitionLists *cache.LRU[uuid.UUID, partitionList]
}

// fileKey identifies the immutable content of a manifest or manifest list.
type fileKey struct {
	table  uuid.UUID
	path   string
	length int64
}

func (k fileKey) String() string {
	return fmt.Sprintf("manifest/1/%s/%d/%s", k.table, k.length, k.path)
}

// NewStore returns a Store that persists decoded manifests in c. If c is nil, they are cached only in memory.
func NewStore(c *cache.Store) *Store {
	return &Store{
		disk:          c,
		indexes:       cache.NewLRU[fileKey](indexCacheBytes, func(index *manifestIndex) int64 { return 512 + int64(index.size) }),
		detailChunks:  cache.NewLRU[chunkKey](detailCacheBytes, func(chunk []byte) int64 { return 256 + int64(cap(chunk)) }),
		lists:         cache.NewLRU[fileKey](listCacheBytes, func(list []Manifest) int64 { return 400 * int64(1+len(list)) }),
		deleteIndexes: cache.NewLRU[[32]byte](deleteCacheBytes, func(d *deleteIndex) int64 { return 800 * (1 + d.fileCount) }),

		partitionLists: cache.NewLRU[uuid.UUID](partitionCacheBytes, partitionList.estimateMemory),
	}
}
