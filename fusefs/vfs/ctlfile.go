package vfs

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"

	"icefs/control"
	"icefs/fusefs/activity"
	"icefs/fusefs/caller"
	"icefs/fusefs/ingest"
	"icefs/fusefs/mountpath"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/progress"
)

// ctlFile takes statements for a namespace or table, and describes it when read.
type ctlFile struct{ dir catalogDir }

var unlistedNamesHelp = []string{
	"Names that resolve but are not listed:",
	"  .rows.csv .rows.jsonl   the rows of a directory as text",
	"  .overwrite/             a file put here replaces the partitions that its rows fall in",
	"  .overwrite-all/         a file put here replaces all of the directory",
	"  .upsert/                a file put here updates the rows that have its keys, and inserts the others",
	"  .meta/                  schema, specs, snapshots, files, loads, scratch and log",
	"  TABLE@stored TABLE@specN TABLE@hive TABLE@SNAPSHOT_ID TABLE@TAG TABLE@BRANCH TABLE@20211219T100000Z",
}

func (f ctlFile) Path() string { return mountpath.Join(f.dir.Path(), ctlName) }

func (f ctlFile) Attr() Attr {
	return Attr{Mode: fileMode, ModTime: f.dir.entry.GetModTime(), Identity: f.Path()}
}

// SetAttr accepts the truncate of a shell's >, and the chmod of a copy.
func (ctlFile) SetAttr(context.Context, AttrChange) error { return nil }

func (f ctlFile) Open(ctx context.Context, flags OpenFlags) (Handle, error) {
	if flags.Write {
		return &ctlWriter{file: f}, f.dir.fs.catalog.CheckWritable()
	}
	scope, err := f.resolveScope(ctx)
	if err != nil {
		return nil, err
	}
	lines := slices.Concat(control.Describe(scope), f.dir.statements.formatLines())
	if scope.Table != nil {
		lines = append(lines, unlistedNamesHelp...)
	}
	// Every line is a comment, whatever a name holds, so that a copy of .ctl does nothing.
	commenter := strings.NewReplacer("\n", "\n# ", "\r", " ")
	return bytesHandle("# " + commenter.Replace(strings.Join(lines, "\n")) + "\n"), nil
}

func (f ctlFile) resolveScope(ctx context.Context) (control.Scope, error) {
	entry := f.dir.entry
	object, err := entry.Resolve(ctx)
	scope := control.Scope{Warehouse: f.dir.fs.config.Warehouse, Namespace: entry.Name, Table: object.Table, RenameTable: f.dir.renameTable}
	if object.Table != nil {
		history, ref := entry.GetLoadHistory(object.Table), f.dir.target.View.Ref
		scope.Namespace, scope.Table, scope.LoadHistory = entry.Name[:len(entry.Name)-1], object.Table.GetBranch(ref), history.GetBranch(ref)
		scope.GetBranchHistory = func(name string) control.LoadHistory { return history.GetBranch(name) }
		_, err = f.dir.ingester.WaitForFinalState(ctx, object.Table)
	}
	return scope, err
}

func isComment(line string) bool {
	line = strings.TrimSpace(line)
	return line == "" || line[0] == '#'
}

func checkOnlyComments(content *os.File) error {
	lines := bufio.NewScanner(content)
	for lines.Scan() {
		if !isComment(lines.Text()) {
			return errReservedName
		}
	}
	return lines.Err()
}

// executeAndReport runs one line, and reports its progress and result.
func (f ctlFile) executeAndReport(ctx context.Context, line string) error {
	if isComment(line) {
		return nil
	}
	recorder := f.dir.fs.activity
	ctx = caller.WithProcess(ctx, caller.GetProcess(ctx)) // Each progress report needs it.
	defer recorder.BeginCommit()()
	recorder.SetResult(ctx, activity.Result{})
	message, err := f.executeStatement(progress.WithListener(ctx, func(done, total int64, unit string) {
		recorder.SetResult(ctx, activity.Result{Done: done, Total: total, Unit: unit})
	}), line)
	if err != nil {
		err = fmt.Errorf("%s: %w", control.FormatForLog(line), ingest.AddRemedy(err))
		f.dir.statements.add("failed: " + err.Error())
		return err
	}
	f.dir.statements.add("ok: " + message)
	recorder.Statements.Add(1)
	recorder.SetResult(ctx, activity.Result{Message: message})
	recorder.Log(slog.LevelInfo, "statement", f.Path(), slog.String("outcome", message))
	return nil
}

func (f ctlFile) executeStatement(ctx context.Context, line string) (message string, err error) {
	d := f.dir
	scope, err := f.resolveScope(ctx)
	if err != nil {
		return "", err
	}
	// The plain name always takes statements, or an invalid icefs.view could not be undone.
	if d.target.ViewSuffix != "" {
		if _, err := d.target.ResolveForWrite(ctx); err != nil {
			return "", err
		}
	}
	if scope.Table == nil {
		if edits, ok := control.ParsePropertyEdits(line); ok && d.ingester.CheckCanBecomeTable(ctx) == nil {
			return edits.Summary + " for the table that the first file creates", d.ingester.EditPendingProperties(ctx, edits.ApplyTo)
		}
		for _, session := range d.listTablesWithLocalState(ctx) {
			defer session.clearIfDropped(ctx)
		}
		defer d.fs.catalog.Invalidate()
		return control.Execute(ctx, scope, line)
	}
	before := scope.Table.State()
	defer func() {
		d.handleCommit(ctx, scope.Table, nil)
		d.handleStatement(ctx, before, scope.Table.State())
	}()
	return control.Execute(ctx, scope, line)
}

// ctlWriter is .ctl opened for writing. It runs each line as soon as that is complete.
type ctlWriter struct {
	file ctlFile

	mu          sync.Mutex
	partialLine []byte
	failure     activity.StickyError
	hasExecuted bool
}

func (w *ctlWriter) WriteAt(ctx context.Context, p []byte, _ int64) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(p) > 0 && !w.failure.IsSet() {
		part, rest, hasNewline := bytes.Cut(p, []byte{'\n'})
		w.partialLine, p = append(w.partialLine, part...), rest
		if len(w.partialLine) > control.MaxStatementBytes {
			w.failure.Set(errkind.TooLarge.Errorf("a statement is limited to %d MiB", control.MaxStatementBytes>>20))
		} else if hasNewline {
			w.executeLineLocked(ctx)
		}
	}
	return w.failure.Err()
}

func (w *ctlWriter) executeLineLocked(ctx context.Context) {
	line := string(w.partialLine)
	w.partialLine, w.hasExecuted = nil, true
	w.failure.Set(w.file.executeAndReport(ctx, line))
}

func (w *ctlWriter) Sync() error  { return nil }
func (w *ctlWriter) Close() error { return nil }

func (w *ctlWriter) NeedsFinish() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.partialLine) > 0 || w.failure.IsSet()
}

// Finish runs a last line that has no newline.
func (w *ctlWriter) Finish(ctx context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.partialLine) > 0 && !w.failure.IsSet() {
		w.executeLineLocked(ctx)
	}
	return w.failure.Err()
}

// Fail affects only a partial line: complete ones have run, and the next one can.
func (w *ctlWriter) Fail(cause error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.partialLine) > 0 {
		w.failure.Set(cause)
	}
}

func (w *ctlWriter) NeedsInvalidation() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer func() { w.hasExecuted = false }()
	return w.hasExecuted
}

// AffectsPath is true in the file's namespace, or in any view of its table. Some catalogs ignore case.
func (w *ctlWriter) AffectsPath(path string) bool {
	rest, hasPrefix := strings.CutPrefix(strings.ToLower(path), strings.ToLower(w.file.dir.entry.Path))
	return hasPrefix && (rest == "" || rest[0] == '/' || rest[0] == '@')
}

// statementHistory holds the results of the latest statements.
type statementHistory struct {
	mu      sync.Mutex
	results []string
}

const maxStatementResults = 5

func (h *statementHistory) add(result string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.results = append(h.results[max(len(h.results)+1-maxStatementResults, 0):], "  "+result)
}

func (h *statementHistory) formatLines() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.results) == 0 {
		return nil
	}
	return slices.Concat([]string{"Latest statements:"}, h.results)
}
