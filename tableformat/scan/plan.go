package scan

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
)

type servingMode byte

const (
	modeStored servingMode = iota
	modeSpliced
	modeRewritten
)

// servingPlan is how a selection is served. It is cached, so that only the first stat
// of a file opens anything.
type servingPlan struct {
	mode     servingMode
	size     int64
	segments []segment // of a spliced file
}

// GetSize returns the exact size of the selection as a file, which it may have to build.
func (r *Reader) GetSize(ctx context.Context, s Selection) (_ int64, err error) {
	defer errkind.Recover(&err)
	if s, err = r.simplifyFilter(s); err != nil {
		return 0, err
	}
	p, err := r.getPlan(ctx, s)
	return p.size, err
}

// Open returns the selection as a file, of the format that its data file has.
func (r *Reader) Open(ctx context.Context, s Selection) (_ Content, err error) {
	defer errkind.Recover(&err)
	if s, err = r.simplifyFilter(s); err != nil {
		return nil, err
	}
	p, err := r.getPlan(ctx, s)
	if err != nil {
		return nil, err
	}
	if p.mode == modeRewritten {
		file, err := r.openRewritten(ctx, s, true)
		if err != nil {
			return nil, err
		}
		if file.Size() != p.size {
			file.Close()
			p.size = file.Size()
			r.store.cache.Put(r.getPlanCacheKey(s), p.encode())
			r.store.plans.Put(r.getPlanCacheKey(s), p)
			return nil, fmt.Errorf("%s: the cached size of its materialized file is from another build of icefs and has been corrected: open it again", s.Task.File.Path)
		}
		return cachedContent{file}, nil
	}
	stored, err := r.openStored(ctx, s.Task.File)
	switch {
	case err != nil:
		return nil, err
	case p.mode == modeSpliced:
		return splicedContent{source: stored, segments: p.segments}, nil
	}
	return storedContent{stored}, nil
}

// NeedsRewrite reports whether the selection of a Parquet file can be served only
// from the cache. It builds nothing.
func (r *Reader) NeedsRewrite(ctx context.Context, s Selection) (_ bool, err error) {
	defer errkind.Recover(&err)
	if s, err = r.simplifyFilter(s); err != nil {
		return false, err
	}
	_, ok, err := r.planWithoutRewrite(ctx, s)
	return !ok && err == nil, err
}

func (r *Reader) getPlanCacheKey(s Selection) string {
	return r.getCacheKey("plan", r.GetContentKey(s))
}

func (r *Reader) getPlan(ctx context.Context, s Selection) (servingPlan, error) {
	key := r.getPlanCacheKey(s)
	return r.store.plans.GetOrCompute(ctx, key, func() (servingPlan, error) {
		encoded, err := r.getOrCompute(ctx, key, func() ([]byte, error) {
			p, err := r.choosePlan(ctx, s)
			return p.encode(), err
		})
		if err != nil {
			return servingPlan{}, err
		}
		return decodePlan(encoded), nil
	})
}

func (p servingPlan) getWeight() int64 {
	const overhead = 256
	weight := int64(overhead)
	for _, s := range p.segments {
		weight += overhead + int64(len(s.inline))
	}
	return weight
}

// choosePlan returns the cheapest mode that is exact.
func (r *Reader) choosePlan(ctx context.Context, s Selection) (servingPlan, error) {
	if s.Task.File.Format != iceberg.ParquetFile {
		return servingPlan{mode: modeStored, size: s.Task.File.Size}, r.checkOtherFormat(ctx, s)
	}
	p, ok, err := r.planWithoutRewrite(ctx, s)
	if ok || err != nil {
		return p, err
	}
	file, err := r.openRewritten(ctx, s, false)
	if err != nil {
		return servingPlan{}, err
	}
	defer file.Close()
	return servingPlan{mode: modeRewritten, size: file.Size()}, nil
}

func (r *Reader) planWithoutRewrite(ctx context.Context, s Selection) (_ servingPlan, ok bool, err error) {
	if covered, err := r.matchesAllRows(ctx, s); !covered || err != nil {
		return servingPlan{}, false, err
	}
	src, err := r.openSource(ctx, s.Task.File)
	if err != nil {
		return servingPlan{}, false, err
	}
	defer src.close()
	if deleted, err := r.hasDeletedRows(ctx, src, s); deleted || err != nil {
		return servingPlan{}, false, err
	}
	if err := src.dropRedundantIdentities(ctx, s.listOutputFields()); err != nil {
		return servingPlan{}, false, src.wrapError(err)
	}
	columns, err := src.bindColumns(s.listOutputFields(), src.fields)
	if err != nil {
		return servingPlan{}, false, src.wrapError(err)
	}
	if src.isExact(columns) {
		return servingPlan{mode: modeStored, size: src.file.Size}, true, nil
	}
	segments, err := src.splice(ctx, columns)
	if segments == nil || err != nil {
		return servingPlan{}, false, src.wrapError(err)
	}
	return servingPlan{mode: modeSpliced, size: segments[len(segments)-1].end(), segments: segments}, true, nil
}

// hasDeletedRows reads the deletes, because a delete file applies to a whole partition or
// table, and usually matches no row in most of its data files.
func (r *Reader) hasDeletedRows(ctx context.Context, src *sourceFile, s Selection) (bool, error) {
	if len(s.Task.Deletes) == 0 {
		return false, nil
	}
	s.Filter = nil
	scanner, err := r.newRowScanner(ctx, src, s, nil, nil)
	if err != nil || scanner.liveRows != nil || len(scanner.equalityDeletes) == 0 {
		return err == nil && scanner.liveRows != nil, err
	}
	errFound := errors.New("found a deleted row")
	err = scanner.read(ctx, 0, src.parquet.RowGroupCount(), func(b *batch.Batch, rows []int32) error {
		if len(rows) < b.Len {
			return errFound
		}
		return nil
	})
	if errors.Is(err, errFound) {
		return true, nil
	}
	return false, err
}

func (p servingPlan) encode() []byte {
	encoded := binary.AppendVarint([]byte{byte(p.mode)}, p.size)
	for _, s := range p.segments {
		if s.inline != nil {
			encoded = append(binary.AppendVarint(encoded, -s.length), s.inline...)
		} else {
			encoded = binary.AppendVarint(binary.AppendVarint(encoded, s.length), s.offset)
		}
	}
	return encoded
}

// decodePlan trusts its input, which the cache has checksummed.
func decodePlan(encoded []byte) servingPlan {
	p := servingPlan{mode: servingMode(encoded[0])}
	rest := encoded[1:]
	next := func() int64 {
		n, size := binary.Varint(rest)
		rest = rest[size:]
		return n
	}
	p.size = next()
	for start := int64(0); len(rest) > 0; {
		s := segment{start: start, length: next()}
		if s.length < 0 {
			s.length = -s.length
			s.inline, rest = rest[:s.length], rest[s.length:]
		} else {
			s.offset = next()
		}
		p.segments, start = append(p.segments, s), s.end()
	}
	return p
}
