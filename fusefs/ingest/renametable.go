package ingest

// FindOpenUpload returns the path of a file that is open for writing in the table, or "".
func (in *Ingester) FindOpenUpload() string {
	if uploads := in.listUploads(); len(uploads) > 0 {
		return uploads[0].file.Path()
	}
	return ""
}

// BeginLoad makes HasRunningLoad true until endLoad is called.
func (in *Ingester) BeginLoad() (endLoad func()) {
	in.loadCount.Add(1)
	return func() { in.loadCount.Add(-1) }
}

// HasRunningLoad reports whether an `icefs load` will commit to the table's current name.
func (in *Ingester) HasRunningLoad() bool { return in.loadCount.Load() > 0 }

// ClearWrittenNames keeps the next table with this name from inheriting the written names that are only in memory.
func (in *Ingester) ClearWrittenNames() {
	for _, path := range in.placeholders.ListKeys() {
		in.placeholders.Delete(path)
	}
	for _, path := range in.failedCopies.ListKeys() {
		in.failedCopies.Delete(path)
	}
}
