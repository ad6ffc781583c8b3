package loadhistory

import (
	"io/fs"
	"net/url"
	"strings"
	"time"

	"icefs/tableformat/input"
)

// The JSON forms in this file are stored data. Fields may be added, never changed.

// Record describes one loaded file.
type Record struct {
	// ID and LoadedAt are set only on records that a History returns.
	ID       RecordID  `json:"-"`
	LoadedAt time.Time `json:"-"`

	Path Path `json:"path"`
	Attributes
	// Size is the size of the whole file in bytes. Hash covers only the bytes that this load received.
	Size int64  `json:"size"`
	Hash string `json:"hash"`
	// SnapshotID is 0 for a file without rows.
	SnapshotID int64 `json:"snapshot,omitempty"`
	// RowCount is UnknownRowCount in some records of format version 1.
	RowCount    int64  `json:"rows"`
	User        string `json:"user,omitempty"`
	IsOverwrite bool   `json:"overwrite,omitempty"`
	// IsUpsert implies IsOverwrite.
	IsUpsert bool `json:"upsert,omitempty"`
	// IsAppend is set if the bytes follow those of the path's preceding record.
	IsAppend bool `json:"append,omitempty"`
	// HasWriterFailed is set if the writer exited with a failure after it had closed the file.
	HasWriterFailed bool `json:"writer-failed,omitempty"`
	// IsUnlinked is set if the writer removed the name. The record is then yielded only if HasWriterFailed is set, to detect a rerun.
	IsUnlinked bool `json:"unlinked,omitempty"`
	// FirstRowsHash identifies the first line of rows in a text, or the start of Parquet's first row group.
	FirstRowsHash string `json:"first-rows,omitempty"`
	// Text is nil unless the file was text.
	Text *Text `json:"text,omitempty"`
}

// UnknownRowCount is the Record.RowCount of a load whose row count was not stored.
const UnknownRowCount = -1

// RecordID is the ID of an entry and an index into its records.
type RecordID struct {
	Entry int64 `json:"entry"`
	Index int   `json:"index"`
}

// Attributes are the fields of a Record that chmod and utimes change.
type Attributes struct {
	ModTimeSeconds int64       `json:"mtime"`
	ModTimeNanos   int64       `json:"mtime-ns,omitempty"`
	Mode           fs.FileMode `json:"mode"`
}

// NewAttributes keeps only the permission bits of mode.
func NewAttributes(mode fs.FileMode, modTime time.Time) Attributes {
	return Attributes{modTime.Unix(), int64(modTime.Nanosecond()), mode.Perm()}
}

// GetModTime returns the modification time.
func (a Attributes) GetModTime() time.Time { return time.Unix(a.ModTimeSeconds, a.ModTimeNanos) }

// Text is the stored part of an input.TextSummary.
type Text struct {
	input.Digest
	Layout         *input.TextLayout `json:"layout,omitempty"`
	IsUnterminated bool              `json:"unterminated,omitempty"`
}

// Path is a canonical key=value path from the table's root, with or without a file name.
// It is stored percent-encoded, because JSON would replace bytes that are not UTF-8.
type Path string

// MarshalText implements encoding.TextMarshaler.
func (p Path) MarshalText() ([]byte, error) {
	return []byte(strings.ReplaceAll(url.PathEscape(string(p)), "%2F", "/")), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Path) UnmarshalText(text []byte) error {
	decoded, err := url.PathUnescape(string(text))
	*p = Path(decoded)
	return err
}

// Split returns the directory, which is empty for the table's root, and the last name.
func (p Path) Split() (directory Path, name string) {
	slash := strings.LastIndexByte(string(p), '/')
	return p[:max(slash, 0)], string(p[slash+1:])
}

// listAncestors returns the directories above p, the root last.
func (p Path) listAncestors() (directories []Path) {
	for p != "" {
		p, _ = p.Split()
		directories = append(directories, p)
	}
	return directories
}

// historyEntry is one immutable event of the history.
type historyEntry struct {
	// ID is SnapshotID for an entry that was committed with its snapshot, and otherwise random.
	ID int64 `json:"id"`
	// Serial is greater than that of every entry that its writer had read.
	Serial int64 `json:"serial"`
	// SnapshotID is the snapshot from which the entry applies. With 0 it applies on every branch.
	SnapshotID int64 `json:"snapshot,omitempty"`
	// ParentID is that snapshot's nearest ancestor with an entry, 0, or unknownParent.
	ParentID int64 `json:"parent,omitempty"`
	// Unless IsDetached is set, SnapshotID was the head of main at this sequence number and time.
	// The entries of other branches are detached.
	Sequence   int64 `json:"sequence,omitempty"`
	TimeMs     int64 `json:"time-ms"`
	IsDetached bool  `json:"detached,omitempty"`

	Records []Record `json:"records,omitempty"`
	// ScratchToken identifies the scratch directory that was committed.
	ScratchToken string `json:"scratch,omitempty"`
	// ClearedDirectory ends the earlier records at and below it, and RevertedID those of one entry.
	ClearedDirectory *Path        `json:"cleared,omitempty"`
	RevertedID       int64        `json:"reverted,omitempty"`
	Edits            []recordEdit `json:"edits,omitempty"`
}

// unknownParent is written while part of the history is missing.
const unknownParent = -1

// recordEdit changes the fields of a record that are not nil. An empty Path removes the record.
type recordEdit struct {
	Record          RecordID    `json:"record"`
	Path            *Path       `json:"path,omitempty"`
	Attributes      *Attributes `json:"attributes,omitempty"`
	HasWriterFailed *bool       `json:"writer-failed,omitempty"`
	IsUnlinked      *bool       `json:"unlinked,omitempty"`
}

func (e recordEdit) applyTo(record *Record) {
	if e.Path != nil {
		record.Path = *e.Path
	}
	if e.Attributes != nil {
		record.Attributes = *e.Attributes
	}
	if e.HasWriterFailed != nil {
		record.HasWriterFailed = *e.HasWriterFailed
	}
	if e.IsUnlinked != nil {
		record.IsUnlinked = *e.IsUnlinked
	}
}
