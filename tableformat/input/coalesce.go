package input

import (
	"slices"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/batch"
	"icefs/tableformat/partition"
)

// maxUncheckedKeyBytes is a length of partition source values that cannot exceed the limit of a
// directory name, even if every byte is percent-encoded.
const maxUncheckedKeyBytes = 200

// coalescer decodes each write synchronously, so that the write can report an invalid record, and combines the
// rows into batches of the usual size. One batch for each small write would cost the sink several times as much.
type coalescer struct {
	isActive bool
	decoder  *decoderState
	// pending is an acquired decoderState whose batch accumulates rows, or nil.
	pending *decoderState
}

// coalesce decodes a chunk, and takes ownership of its buffer.
func (c *chunker) coalesce(records chunk) (err error) {
	defer errkind.Recover(&err)
	defer freeBuffer(records.buf)
	pool, state := c.decoders, &c.coalescer
	if state.decoder == nil {
		state.decoder = pool.newDecoderState()
	}
	for _, span := range records.spans {
		if err := pool.decodeSpan(state.decoder, records.buf, span, nil); err != nil {
			return err
		}
		if state.pending == nil {
			state.pending = pool.acquire()
			state.pending.batch.Reset()
		}
		rows, collected := state.decoder.batch, state.pending.batch
		collected.AppendRange(rows, 0, rows.Len)
		// Only the sink can reject a partition value.
		hasLongKey := slices.ContainsFunc(pool.target.Spec.Fields, func(field partition.Field) bool {
			return hasLongValue(rows.FindLeaf(pool.target.Schema, field.SourceID))
		})
		if hasLongKey || collected.Size() >= chunkSize {
			c.flushCoalescer()
		}
		if hasLongKey && pool.wait() != nil {
			return pool.err
		}
	}
	return nil
}

func hasLongValue(column *batch.Vector) bool {
	for i := 1; column != nil && i < len(column.Offsets); i++ {
		if column.Offsets[i]-column.Offsets[i-1] > maxUncheckedKeyBytes {
			return true
		}
	}
	return false
}

// flushCoalescer writes the collected rows to the sink in the background.
func (c *chunker) flushCoalescer() {
	state, seq, pool := c.coalescer.pending, c.seq, c.decoders
	if state == nil {
		return
	}
	c.coalescer.pending, c.seq = nil, seq+1
	pool.running.Go(func() {
		pool.reportError(seq, pool.writeBatch(seq, state.batch))
		pool.release(state)
	})
}
