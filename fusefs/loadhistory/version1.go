package loadhistory

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"
	"github.com/zeebo/xxh3"

	"icefs/layout"
	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/commit"
	"icefs/tableformat/input"
)

// Format version 1 stored records in snapshot summaries, and each mount copied them to a journal in its
// state directory to survive snapshot expiry. This file converts both to entries. Their IDs depend only
// on their source, so any number of mounts can convert the same table.

const (
	version1SummaryKey = "icefs.receipts"
	// ScratchSummaryKey is the snapshot summary key whose value is Change.ScratchToken.
	ScratchSummaryKey = "icefs.scratch"
)

// migrationState is the progress of the conversion for one table.
type migrationState struct {
	tableUUID uuid.UUID
	// isScanned is set once all snapshots and the journal are in the index.
	isScanned bool
	// journalID is the ID of the journal's entry, while the journal exists.
	journalID int64
	// needsSave is set from a conversion until SaveMigration has tried to save it.
	needsSave bool
}

type version1Record struct {
	Path Path `json:"path"`
	Attributes
	input.Digest
}

func (r version1Record) convert(snapshotID int64) Record {
	record := Record{
		Path: r.Path, Attributes: r.Attributes, Size: r.Size, Hash: r.Hash, SnapshotID: snapshotID, RowCount: UnknownRowCount,
		Text: &Text{Digest: r.Digest}, // For uncompressed UTF-8, the digest of the text equals that of the file.
	}
	directory, name := r.Path.Split()
	if _, last := directory.Split(); last == ".overwrite" || last == ".overwrite-all" {
		record.Path, record.IsOverwrite = directory[:len(directory)-len(last)]+Path(name), true
	}
	return record
}

// convertBinaryKeys converts the base64 directory names in records to hexadecimal. A name such as k=1234 is valid in
// both encodings, and rsync's source may use either, so a copy of its record is appended under the old path.
func convertBinaryKeys(m table.Metadata, records []Record) []Record {
	for i, record := range records {
		directory, name := record.Path.Split()
		converted, isAmbiguous := layout.ConvertBase64Path(m, string(directory))
		if converted != string(directory) {
			records[i].Path = Path(converted + "/" + name)
			if isAmbiguous {
				records = append(records, record)
			}
		}
	}
	return records
}

func getSummaryValue(snapshot *table.Snapshot, key string) string {
	if snapshot.Summary == nil {
		return ""
	}
	return snapshot.Summary.Properties[key]
}

func (h *History) migrateLocked(ctx context.Context, state *tableformat.State) error {
	current := state.Metadata.CurrentSnapshot()
	h.migration.tableUUID = state.Metadata.TableUUID()
	h.removeSavedJournalLocked()
	// A mount that writes version 1 may still be running, so snapshots are scanned again after a commit that has no entry.
	if h.store.incompleteErr != nil || h.migration.isScanned && (current == nil || h.index.entries[current.SnapshotID] != nil) {
		return nil
	}
	if err := h.migrateSummariesLocked(ctx, state); err != nil || h.migration.isScanned {
		return err
	}
	if err := h.migrateJournalLocked(state); err != nil {
		return fmt.Errorf("cannot read the load history of format version 1: %w", err)
	}
	h.migration.isScanned = true
	return nil
}

func (h *History) migrateSummariesLocked(ctx context.Context, state *tableformat.State) error {
	for _, snapshot := range listSnapshots(state.Metadata) {
		if h.index.entries[snapshot.SnapshotID] != nil {
			continue
		}
		var stored []version1Record
		if text := getSummaryValue(&snapshot, version1SummaryKey); text != "" && json.Unmarshal([]byte(text), &stored) != nil {
			stored = nil // Any engine can write a summary, and an invalid one must not stop inserts.
		}
		// Version 1 did not mark a truncate, but ended the records of any delete that emptied the table.
		isTruncate := len(h.store.segments) == 0 && (len(h.index.records) > 0 || h.hasJournal()) &&
			getSummaryValue(&snapshot, "total-records") == "0" &&
			getSummaryValue(&snapshot, "engine-name") == commit.EngineName && snapshot.Summary.Operation == table.OpDelete
		if len(stored) == 0 && !isTruncate {
			continue
		}
		parent, err := h.findNodeLocked(ctx, state, &snapshot)
		if err != nil {
			return err
		}
		e := h.newDetachedEntryLocked()
		e.ID, e.SnapshotID, e.ParentID, e.IsDetached = snapshot.SnapshotID, snapshot.SnapshotID, parent.snapshotID, false
		e.Sequence, e.TimeMs, e.ScratchToken = snapshot.SequenceNumber, snapshot.TimestampMs, getSummaryValue(&snapshot, ScratchSummaryKey)
		for _, record := range stored {
			e.Records = append(e.Records, record.convert(snapshot.SnapshotID))
		}
		rowCount, err := strconv.ParseInt(getSummaryValue(&snapshot, "added-records"), 10, 64)
		if err == nil && len(stored) == 1 && !e.Records[0].IsOverwrite {
			e.Records[0].RowCount = rowCount
		}
		e.Records = convertBinaryKeys(state.Metadata, e.Records)
		if isTruncate {
			e.ClearedDirectory = new(Path)
		}
		h.addUnsavedLocked(e)
		clear(h.nodeCache)
		h.migration.needsSave = true
	}
	return nil
}

// version1Line is a line of a journal, after its CRC-32. It replaces earlier lines of its subject.
type version1Line struct {
	Load *struct {
		Serial int64 `json:"serial"`
		Origin struct {
			SnapshotID int64 `json:"snapshot"`
			Index      int   `json:"index"`
		} `json:"origin"`
		version1Record
	} `json:"receipt"`
	DataFile *struct {
		Key         uint64  `json:"key"`
		Serials     []int64 `json:"receipts"`
		RemovedAtMs int64   `json:"left-ms"`
	} `json:"file"`
}

func (h *History) getJournalPath() string {
	return filepath.Join(h.store.options.StateDirectory, "receipts", h.migration.tableUUID.String()+".receipts")
}

func (h *History) hasJournal() bool {
	_, err := os.Stat(h.getJournalPath())
	return !errors.Is(err, fs.ErrNotExist) // Reading it reports any other error.
}

// migrateJournalLocked adds the records of expired snapshots whose rows are live or can be restored by a
// rollback, and the renames, unlinks and attribute changes of the other records.
func (h *History) migrateJournalLocked(state *tableformat.State) error {
	text, err := os.ReadFile(h.getJournalPath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if h.migration.journalID = int64(xxh3.Hash(text)>>1) | 1; h.index.entries[h.migration.journalID] != nil {
		return nil
	}
	loads, liveFiles := map[int64]version1Line{}, map[uint64][]int64{}
	removedAtMs := map[int64]int64{} // by serial
	for line := range bytes.Lines(text) {
		var decoded version1Line
		sum, body, _ := bytes.Cut(bytes.TrimSuffix(line, []byte("\n")), []byte(" "))
		switch {
		case string(sum) != fmt.Sprintf("%08x", crc32.ChecksumIEEE(body)) || json.Unmarshal(body, &decoded) != nil:
			slog.Warn("skipped a damaged line of a load journal", "file", h.getJournalPath())
		case decoded.Load != nil:
			loads[decoded.Load.Serial] = decoded
		case decoded.DataFile != nil && decoded.DataFile.RemovedAtMs == 0:
			liveFiles[decoded.DataFile.Key] = decoded.DataFile.Serials
		case decoded.DataFile != nil:
			delete(liveFiles, decoded.DataFile.Key)
			for _, serial := range decoded.DataFile.Serials {
				removedAtMs[serial] = max(removedAtMs[serial], decoded.DataFile.RemovedAtMs)
			}
		}
	}
	hasRows := map[int64]bool{}
	for _, serial := range slices.Concat(slices.Collect(maps.Values(liveFiles))...) {
		hasRows[serial] = true
	}
	// A rollback can restore rows that a retained snapshot removed. Version 1 stored that snapshot's time.
	isSnapshotTime := map[int64]bool{}
	for _, snapshot := range state.Metadata.Snapshots() {
		isSnapshotTime[snapshot.TimestampMs] = true
	}
	for serial, timeMs := range removedAtMs {
		hasRows[serial] = hasRows[serial] || isSnapshotTime[timeMs]
	}
	e := h.newDetachedEntryLocked()
	e.ID = h.migration.journalID
	for _, serial := range slices.Sorted(maps.Keys(loads)) {
		load := loads[serial].Load
		record, id := load.convert(load.Origin.SnapshotID), RecordID{load.Origin.SnapshotID, load.Origin.Index}
		isSame := func(other *indexedRecord) bool {
			return other.SnapshotID == record.SnapshotID && other.Hash == record.Hash
		}
		pathVariants := convertBinaryKeys(state.Metadata, []Record{record})
		if h.index.records[id] != nil {
			e.Edits = append(e.Edits, h.buildJournalEdits(state.Metadata, id, pathVariants)...)
		} else if hasRows[serial] && record.Path != "" && !slices.ContainsFunc(h.index.byPath[pathVariants[0].Path], isSame) {
			e.Records = append(e.Records, pathVariants...)
		}
	}
	h.addUnsavedLocked(e)
	h.migration.needsSave = true
	return nil
}

// buildJournalEdits returns the changes that a journal made to a record after its commit. pathVariants is from convertBinaryKeys.
func (h *History) buildJournalEdits(m table.Metadata, id RecordID, pathVariants []Record) (edits []recordEdit) {
	addEdits := func(index int, committed, journaled Record) {
		if journaled.Path != committed.Path {
			edits = append(edits, recordEdit{Record: RecordID{id.Entry, index}, Path: &journaled.Path})
		}
		if journaled.Attributes != committed.Attributes {
			edits = append(edits, recordEdit{Record: RecordID{id.Entry, index}, Attributes: &journaled.Attributes})
		}
	}
	records := h.index.entries[id.Entry].Records
	committed := records[id.Index]
	addEdits(id.Index, committed, pathVariants[0])
	if directory, _ := committed.Path.Split(); layout.HasBinaryKey(m, string(directory)) {
		for index, other := range records {
			if index > id.Index && other.Hash == committed.Hash && convertBinaryKeys(m, []Record{other})[0].Path == committed.Path {
				addEdits(index, other, pathVariants[len(pathVariants)-1])
			}
		}
	}
	return edits
}

func (h *History) removeSavedJournalLocked() {
	isJournal := func(e *historyEntry) bool { return e.ID == h.migration.journalID }
	storesJournal := func(s *segment) bool { return s.isStored && slices.ContainsFunc(s.entries, isJournal) }
	if h.migration.journalID != 0 && slices.ContainsFunc(h.store.segments, storesJournal) {
		path := h.getJournalPath() // If the removal fails, journalID prevents a second conversion.
		h.store.deferredActions = append(h.store.deferredActions, func() { _ = os.Remove(path) })
		h.migration.journalID = 0
	}
}

// buildMigrationMarkersLocked returns empty entries that keep version 1's records from being converted again.
func (h *History) buildMigrationMarkersLocked(state *tableformat.State) (markers []*historyEntry) {
	addMarker := func(id int64) {
		marker := h.newDetachedEntryLocked()
		marker.ID, markers = id, append(markers, marker)
	}
	for _, snapshot := range state.Metadata.Snapshots() {
		if getSummaryValue(&snapshot, version1SummaryKey) != "" {
			addMarker(snapshot.SnapshotID)
		}
	}
	if h.migration.journalID != 0 {
		addMarker(h.migration.journalID)
	}
	return markers
}

// checkMigrationStoredLocked fails if summaries may be the only shared copy of their records.
func (h *History) checkMigrationStoredLocked(ctx context.Context, state *tableformat.State) error {
	hasRecords := func(snapshot table.Snapshot) bool { return getSummaryValue(&snapshot, version1SummaryKey) != "" }
	if !slices.ContainsFunc(state.Metadata.Snapshots(), hasRecords) {
		return nil
	}
	h.store.verifiedAt = h.store.verifiedAt.Add(-verifyInterval)
	if err := h.refreshLocked(ctx, true); err != nil {
		return err
	}
	if slices.ContainsFunc(h.store.segments, func(s *segment) bool { return !s.isStored }) {
		return errkind.NotPermitted.Errorf("a load history file is only in the state directory: grant write access to the table's _icefs directory")
	}
	return h.store.incompleteErr
}

// SaveMigration commits newly converted records, so that they survive another engine's snapshot expiry.
// After a failure the next commit saves them, and until then Checkpoint fails.
func (h *History) SaveMigration(ctx context.Context) {
	needsSave := false
	err := h.callWithIndex(ctx, func() error {
		needsSave, h.migration.needsSave = h.migration.needsSave && h.state.ReadOnly == nil, false
		return nil
	})
	if err != nil || !needsSave || h.store.options.IsReadOnly {
		return
	}
	if err := h.Checkpoint(ctx); err != nil {
		slog.Warn("records of format version 1 were not converted", "table", h.store.table.Name().String(), "error", err)
	}
}
