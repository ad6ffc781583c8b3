package loadhistory

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/klauspost/compress/zstd"

	"icefs/tableformat/input"
)

const (
	// formatVersion is that of new segments. Version 1 is converted in version1.go.
	formatVersion = 2
	segmentPrefix = "loads-"
	// maxMergedItemCount bounds the work that one commit spends on merging.
	maxMergedItemCount = 1 << 17
)

// segment is one file of the history: a header and entries as JSON Lines, in a checksummed zstd frame.
type segment struct {
	name      string
	entries   []*historyEntry
	itemCount int
	// isStored is false while the file is known to be absent from the warehouse.
	isStored bool
}

type segmentHeader struct {
	Version    int `json:"version"`
	EntryCount int `json:"entries"`
}

func compareEntries(a, b *historyEntry) int {
	return cmp.Or(cmp.Compare(a.Serial, b.Serial), cmp.Compare(a.ID, b.ID))
}

func countItems(entries []*historyEntry) (itemCount int) {
	for _, e := range entries {
		itemCount += 1 + len(e.Records) + len(e.Edits)
	}
	return itemCount
}

// mergeSegments returns a segment with entries, and with those of the last existing segments
// while these are no larger than the result so far. That keeps O(log n) segments, and rewrites
// each entry O(log n) times.
func mergeSegments(existing []*segment, entries []*historyEntry) (merged *segment, mergedNames []string) {
	itemCount := countItems(entries)
	for _, last := range slices.Backward(existing) {
		if last.itemCount > itemCount || last.itemCount+itemCount > maxMergedItemCount {
			break
		}
		entries, itemCount, mergedNames = slices.Concat(last.entries, entries), itemCount+last.itemCount, append(mergedNames, last.name)
	}
	// Concurrent commits to a REST catalog can merge the same segment twice.
	entries = slices.CompactFunc(slices.SortedFunc(slices.Values(entries), compareEntries), func(a, b *historyEntry) bool { return a.ID == b.ID })
	name := fmt.Sprintf("%s%010d-%s.jsonl.zst", segmentPrefix, entries[len(entries)-1].Serial, strings.ToLower(rand.Text()[:12]))
	return &segment{name: name, entries: entries, itemCount: countItems(entries)}, mergedNames
}

// parseLastSerial returns the serial number in a segment's name.
func parseLastSerial(name string) (serial int64) {
	digits, _, _ := strings.Cut(strings.TrimPrefix(name, segmentPrefix), "-")
	serial, _ = strconv.ParseInt(digits, 10, 64)
	return serial
}

// These options are valid, so the constructors cannot fail.
var (
	getEncoder = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<18))
		return encoder
	})
	getDecoder = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(4<<30))
		return decoder
	})
)

func (s *segment) encode() []byte {
	var text bytes.Buffer
	lines := json.NewEncoder(&text)
	// Strings and integers always encode.
	_ = lines.Encode(segmentHeader{formatVersion, len(s.entries)})
	for _, e := range s.entries {
		_ = lines.Encode(e)
	}
	return getEncoder().EncodeAll(text.Bytes(), nil)
}

// newerVersionError is the version of a segment that must be neither read nor replaced.
type newerVersionError int

func (v newerVersionError) Error() string {
	return fmt.Sprintf("it has format version %d, from a newer release of icefs", int(v))
}

func decodeSegment(name string, data []byte) (*segment, error) {
	text, err := getDecoder().DecodeAll(data, nil)
	if err != nil {
		return nil, err
	}
	lines := json.NewDecoder(bytes.NewReader(text))
	var header segmentHeader
	if err := lines.Decode(&header); err != nil {
		return nil, err
	}
	if header.Version > formatVersion {
		return nil, newerVersionError(header.Version)
	}
	s := &segment{name: name}
	var layouts layoutInterner
	for range header.EntryCount {
		e := new(historyEntry)
		if err := lines.Decode(e); err != nil {
			return nil, err
		}
		layouts.internLayouts(e.Records)
		s.entries = append(s.entries, e)
	}
	s.itemCount = countItems(s.entries)
	return s, nil
}

// layoutInterner shares one list of column names among consecutive records.
type layoutInterner struct{ last *input.TextLayout }

func (l *layoutInterner) internLayouts(records []Record) {
	for _, record := range records {
		if record.Text == nil {
			continue
		}
		if record.Text.Layout.Equal(l.last) {
			record.Text.Layout = l.last
		}
		l.last = record.Text.Layout
	}
}
