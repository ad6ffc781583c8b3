package ingest

// WriteMode says which rows a commit replaces. Its value names the directory for such commits,
// which every table and key=value directory has.
type WriteMode string

const (
	// ModeInsert replaces no row.
	ModeInsert WriteMode = ""
	// ModeOverwrite replaces the partitions that the new rows fall in.
	ModeOverwrite WriteMode = ".overwrite"
	// ModeOverwriteAll replaces all rows of the directory above.
	ModeOverwriteAll WriteMode = ".overwrite-all"
	// ModeUpsert replaces the rows of the table that have the key of a new row.
	ModeUpsert WriteMode = ".upsert"
)

// IsWriteModeName reports whether name is the directory of a WriteMode.
func IsWriteModeName(name string) bool {
	mode := WriteMode(name)
	return mode == ModeOverwrite || mode == ModeOverwriteAll || mode == ModeUpsert
}

// ReplacesRows is true for an overwrite and an upsert.
func (t Target) ReplacesRows() bool { return t.Mode != ModeInsert }

func (t Target) isUpsert() bool { return t.Mode == ModeUpsert }
