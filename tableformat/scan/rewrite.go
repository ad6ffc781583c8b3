package scan

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"icefs/cache"
	"icefs/tableformat/base/parallel"
	"icefs/tableformat/partition"
)

func (r *Reader) getFileCacheKey(s Selection) string {
	return r.getCacheKey("file", r.GetContentKey(s))
}

// openRewritten opens the selection's file in the cache. On a miss, one pass also builds the
// sibling splits. isRead is false if only the size is needed.
func (r *Reader) openRewritten(ctx context.Context, s Selection, isRead bool) (*cache.File, error) {
	if file, ok := r.store.cache.Lookup(r.getFileCacheKey(s)); ok {
		return file, nil
	}
	whole := s
	whole.Filter = nil
	passKey := r.getCacheKey("pass", r.GetContentKey(whole))
	unlock, err := r.store.keyLocks.Lock(ctx, passKey)
	if err != nil {
		return nil, err
	}
	defer unlock()
	var policy *passPolicy // nil unless a pass splits the file
	file, err := r.openOrBuild(ctx, r.getFileCacheKey(s), s.Task.File.Size, func(ctx context.Context, w *os.File) error {
		p, err := r.newRewritePass(ctx, s)
		if err != nil {
			return err
		}
		defer p.scanner.source.close()
		if len(p.splits) > 1 {
			policy = new(r.choosePolicyLocked(passKey, p.splits))
		}
		return r.writeSplits(ctx, p, policy, w)
	})
	if err == nil && policy != nil && (policy.kind == retainingPass || !isRead) {
		policy.markUnread(file, policy.requestedKey)
	}
	return file, err
}

// writeSplits writes the first split of p to w, and its siblings to the cache.
func (r *Reader) writeSplits(ctx context.Context, p *rewritePass, policy *passPolicy, w *os.File) (err error) {
	if p.spool, err = newSpool(filepath.Dir(w.Name())); err != nil {
		return err
	}
	defer p.spool.file.Close()
	defer p.encoders.Clear()
	if err := p.run(ctx); err != nil {
		return err
	}

	return parallel.ForEach(ctx, len(p.splits), func(ctx context.Context, index int) error {
		if index == 0 {
			return p.assemble(ctx, p.splits[0], w)
		}
		r.cacheSibling(ctx, p, p.splits[index], *policy)
		return nil
	})
}

// cacheSibling ignores errors: a request for that split fails with the same error.
func (r *Reader) cacheSibling(ctx context.Context, p *rewritePass, sibling *fileSplit, policy passPolicy) {
	sortKey := sibling.getSortKey()
	s, err := r.simplifyFilter(sibling.selection)
	if err != nil || ctx.Err() != nil || sortKey < policy.firstNeededKey {
		return
	}
	file, err := r.store.cache.OpenOrBuild(ctx, r.getFileCacheKey(s), func(ctx context.Context, w *os.File) error { return p.assemble(ctx, sibling, w) })
	if err == nil {
		r.store.cache.Put(r.getPlanCacheKey(s), servingPlan{mode: modeRewritten, size: file.Size()}.encode())
		policy.markUnread(file, sortKey)
		file.Close()
	}
}

// listSplits returns the split of s, then those that differ from it only in the values of
// splitFields. shared is the part of the filter that all have.
func (r *Reader) listSplits(ctx context.Context, s Selection) (splits []*fileSplit, splitFields []partition.Field, shared partition.Filter, err error) {
	partitionTerms, otherTerms := r.separatePartitionTerms(s.Filter)
	splitFields = partitionTerms.Fields()
	tuples, err := r.ReadPartitionTuples(ctx, s.Task.File, s.Schema, splitFields)
	if err != nil && !errors.Is(err, errTooManyDirectories) {
		return nil, nil, nil, err
	}
	if len(tuples) < 2 {
		return []*fileSplit{{selection: s}}, nil, s.Filter, nil
	}
	splits = []*fileSplit{{selection: s, partitionKey: partition.EncodeKey(partitionTerms.Values())}}
	for _, values := range tuples {
		sibling := &fileSplit{selection: s, partitionKey: partition.EncodeKey(values)}
		if sibling.partitionKey == splits[0].partitionKey {
			continue
		}
		sibling.selection.Filter = slices.Clone(otherTerms)
		for i, field := range splitFields {
			sibling.selection.Filter = append(sibling.selection.Filter, partition.Term{Field: field, Value: values[i]})
		}
		splits = append(splits, sibling)
	}
	return splits, splitFields, otherTerms, nil
}
