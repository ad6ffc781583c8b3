package ingest

import (
	"context"
	"io"
	"os"

	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
)

// maxReplayedBytes bounds the text that one mergeValidator reads again, which is otherwise quadratic in the file's size.
const maxReplayedBytes = 64 << 20

// mergeValidator fails the write of a row that no schema merge makes valid, because a shell ignores an error from close.
// It converts the text, and discards the result. After an error it plans the merge for the text so far, and replays that.
type mergeValidator struct {
	table *tableformat.Table
	// file has the target and format. Its content is spool, which receives each write first.
	file    *InputFile
	spool   *os.File
	options tableformat.LoadOptions

	// load is nil once validation is left to the commit.
	load                *tableformat.Load
	size, replayedBytes int64
}

func newMergeValidator(
	table *tableformat.Table, file *InputFile, spool *os.File, options tableformat.LoadOptions,
) (v *mergeValidator, err error) {
	file.WithContent = func(use func(*os.File) error) error { return use(spool) }
	options.DiscardsFiles = true
	v = &mergeValidator{table: table, file: file, spool: spool, options: options}
	v.load, err = table.NewLoad(context.Background(), options)
	return v, err
}

func (v *mergeValidator) Write(p []byte) (int, error) {
	if v.size += int64(len(p)); v.load == nil {
		return len(p), nil
	}
	_, err := v.load.Write(p)
	if errkind.GetKind(err) == errkind.Invalid {
		err = v.replayWithMergedSchema(context.Background())
	}
	return len(p), err
}

// replayWithMergedSchema ends the validation if it cannot plan the merge, as for text that ends inside a quoted field.
func (v *mergeValidator) replayWithMergedSchema(ctx context.Context) error {
	v.Abort()
	if v.replayedBytes += v.size; v.replayedBytes > maxReplayedBytes {
		return nil
	}
	if merge, err := planSchemaMerge(ctx, v.table, []*InputFile{v.file}, v.file.Name); err == nil {
		v.options.SchemaChange = merge.change
		v.load, _ = v.table.NewLoad(ctx, v.options) // It fails if another writer has just changed the schema.
	}
	if v.load == nil {
		return nil
	}
	_, err := io.Copy(v.load, io.NewSectionReader(v.spool, 0, v.size))
	return err
}

func (v *mergeValidator) Abort() {
	if v.load != nil {
		v.load.Abort()
		v.load = nil
	}
}
