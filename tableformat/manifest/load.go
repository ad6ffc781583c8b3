package manifest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/s2"

	"icefs/tableformat/base/cpu"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/parallel"
	"icefs/tableformat/base/progress"
	"icefs/tableformat/format/avro"
)

const (
	// segmentBytes is the compressed size of a segment, the unit of parallel decoding.
	segmentBytes = 256 << 10
	// maxInlineDetailBytes is the size of the largest detail chunk that is stored inside its index.
	maxInlineDetailBytes = 4 << 10
	// maxParallelReads hides the latency of remote storage.
	maxParallelReads = 8
)

type chunkKey struct {
	manifest fileKey
	chunk    chunkID
}

func (k chunkKey) String() string {
	return fmt.Sprintf("%d.%d/%s", k.chunk.segment, k.chunk.ordinal, k.manifest)
}

func newReadError(path string, cause error) error {
	return fmt.Errorf("cannot read the manifest %s: %w", path, cause)
}

// loadIndex returns the index of m from the memory cache, the disk cache or storage.
func (r *Reader) loadIndex(ctx context.Context, m *Manifest) (*manifestIndex, error) {
	return r.store.indexes.GetOrCompute(ctx, r.getManifestKey(m), func() (*manifestIndex, error) {
		if data, ok := r.store.disk.Get(r.getManifestKey(m).String()); ok {
			return parseIndex(data), nil
		}
		return r.readAndIndex(ctx, m, func(chunkID, []byte) {})
	})
}

// loadIndexes is loadIndex for several manifests in parallel.
func (r *Reader) loadIndexes(ctx context.Context, manifests []*Manifest) ([]*manifestIndex, error) {
	indexes := make([]*manifestIndex, len(manifests))
	var missing []int
	for i, m := range manifests {
		if indexes[i], _ = r.store.indexes.Get(r.getManifestKey(m)); indexes[i] == nil {
			missing = append(missing, i)
		}
	}
	var loadedCount atomic.Int64
	loadedCount.Store(int64(len(manifests) - len(missing)))
	return indexes, parallel.ForEachWithLimit(ctx, maxParallelReads, len(missing), func(ctx context.Context, i int) (err error) {
		indexes[missing[i]], err = r.loadIndex(ctx, manifests[missing[i]])
		progress.Report(ctx, loadedCount.Add(1), int64(len(manifests)), "manifests")
		return err
	})
}

// loadDetailChunk returns a detail chunk of m. If the chunk was evicted, it decodes m again.
func (r *Reader) loadDetailChunk(ctx context.Context, m *Manifest, index *manifestIndex, id chunkID) ([]byte, error) {
	if len(index.inlineDetails) > 0 {
		return index.inlineDetails, nil
	}
	key := chunkKey{r.getManifestKey(m), id}
	return r.store.detailChunks.GetOrCompute(ctx, key, func() (requested []byte, err error) {
		if compressed, ok := r.store.disk.Get(key.String()); ok {
			return s2.Decode(nil, compressed)
		}
		// The disk may be full, so keep the other chunks in memory too.
		_, err = r.readAndIndex(ctx, m, func(found chunkID, chunk []byte) {
			chunk = bytes.Clone(chunk)
			r.store.detailChunks.Put(chunkKey{key.manifest, found}, chunk)
			if found == id {
				requested = chunk
			}
		})
		if err == nil && requested == nil {
			err = newReadError(m.Path, errors.New("the file has changed since it was indexed"))
		}
		return requested, err
	})
}

var compressionBuffers = sync.Pool{New: func() any { return new([2 * chunkBytes]byte) }}

func (s *Store) putChunk(key chunkKey, chunk []byte) {
	buffer := compressionBuffers.Get().(*[2 * chunkBytes]byte)
	defer compressionBuffers.Put(buffer)
	s.disk.Put(key.String(), s2.EncodeSnappy(buffer[:], chunk))
}

func (r *Reader) readAndIndex(ctx context.Context, m *Manifest, onChunk func(chunkID, []byte)) (*manifestIndex, error) {
	if len(m.KeyMetadata) > 0 {
		return nil, newReadError(m.Path, errkind.Unsupported.Errorf("the file is encrypted"))
	}
	file, err := r.storage.ReadFile(ctx, m.Path)
	if err != nil {
		return nil, newReadError(m.Path, err)
	}
	index, err := r.buildIndex(ctx, m, file, onChunk)
	if err != nil {
		return nil, newReadError(m.Path, err)
	}
	return index, nil
}

// buildIndex decodes file, the content of m, and stores its index and details in the disk cache. onChunk may be called
// concurrently, and must not retain the chunk.
func (r *Reader) buildIndex(ctx context.Context, m *Manifest, file []byte, onChunk func(chunkID, []byte)) (*manifestIndex, error) {
	spec, err := r.GetSpec(m.SpecID)
	if err != nil {
		return nil, err
	}
	container, err := avro.ParseContainer(file)
	if err != nil {
		return nil, err
	}
	layout, err := r.resolveLayout(container.Schema, spec)
	if err != nil {
		return nil, err
	}

	blocks := splitSegments(container.Blocks)
	builder := indexBuilder{groups: map[string]*groupBuilder{}}
	var inline []byte
	store := func(id chunkID, chunk []byte) {
		r.store.putChunk(chunkKey{r.getManifestKey(m), id}, chunk)
		onChunk(id, chunk)
	}
	// Each batch decodes one segment on each core. The builder needs them in order.
	for first := 0; first < len(blocks); first += cpu.Count {
		decoders := make([]*segmentDecoder, min(len(blocks)-first, cpu.Count))
		err := parallel.ForEachWithLimit(ctx, len(decoders), len(decoders), func(_ context.Context, i int) error {
			d := newSegmentDecoder(layout, first+i, store)
			decoders[i] = d
			switch err := container.DecodeBlocks(blocks[first+i], d.decodeEntry); {
			case err != nil:
				return err
			case len(blocks) == 1 && d.chunkID.ordinal == 0 && len(d.chunk) <= maxInlineDetailBytes:
				inline = bytes.Clone(d.chunk)
			default:
				store(d.chunkID, d.chunk)
			}
			return nil
		})
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		for _, d := range decoders {
			builder.addSegment(d)
			d.release()
		}
	}
	// An Avro file that is truncated at a block boundary is still valid. Neither condition suffices alone: tools that relocate
	// tables change lengths, and some writers record wrong counts.
	if int64(len(file)) < m.Length && builder.liveCount < m.LiveFileCount() {
		return nil, fmt.Errorf("the file is truncated: it has %d of the %d live files in the manifest list", builder.liveCount, m.LiveFileCount())
	}
	data := builder.encodeIndex(inline)
	r.store.disk.Put(r.getManifestKey(m).String(), data)
	return parseIndex(data), nil
}

func splitSegments(blocks []avro.Block) (runs [][]avro.Block) {
	start, size := 0, 0
	for i, block := range blocks {
		if size += len(block.Data); size >= segmentBytes || i == len(blocks)-1 {
			runs = append(runs, blocks[start:i+1])
			start, size = i+1, 0
		}
	}
	return runs
}
