package scratch

import (
	"context"
	"errors"
	"slices"
	"time"

	"icefs/fusefs/caller"
	"icefs/fusefs/compat"
	"icefs/fusefs/ingest"
	"icefs/layout"
	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/input"
)

var errRsyncPartial = errkind.NotPermitted.Errorf("the file has mtime 0, which marks the incomplete file of an interrupted rsync --partial: " +
	"run rsync again, or use --partial-dir=.partial")

// CommitFile inserts the file e into target under name, and removes it. After an error, e is unchanged.
func (e *Entry) CommitFile(ctx context.Context, target ingest.Target, name string, format input.Format) error {
	tool := compat.IdentifyTool(caller.GetProcess(ctx))
	return e.commitRows(ctx, target, func(files *inputFiles) error {
		if compat.IsRsyncPartial(e.name, e.statLocked().ModTime) {
			return errRsyncPartial
		}
		file := e.newInputFileLocked(target, name, format)
		// A Hadoop committer moves files with unique names out of its job's directory, and needs no history.
		needsHistory := !target.ReplacesRows() && (tool.IsSynchronizer || e.getTopLevelLocked() == e)
		file.Tool, file.Repeat = tool, ingest.RepeatRule{Policy: ingest.Synchronize, NeedsHistory: needsHistory}
		*files = inputFiles{file}
		return nil
	}, func(files inputFiles, _ ingest.CommitOptions) error { return ingest.CommitRenamedFile(ctx, files[0]) })
}

// CommitDir inserts all files below the directory e into target in one commit, and removes e. A key=value name
// applies to every row. state is the table's, or nil. After an error, e is unchanged, but may be in doubt.
func (e *Entry) CommitDir(ctx context.Context, target ingest.Target, name string, state *tableformat.State) error {
	rowTarget := target
	if ingest.IsKeyValue(name) {
		rowTarget = target.WithChild(name)
	}
	return e.commitRows(ctx, target, func(files *inputFiles) error {
		for _, d := range e.listSubtreeLocked()[1:] {
			if d.isDir() && d.name == d.base64Name && state != nil && layout.HasBinaryKey(state.Metadata, d.name) {
				return errkind.Invalid.Errorf("%s was stored by icefs 0.1.0, where a binary key is in base64: "+
					"rename it to the value in hexadecimal", d.getPathLocked())
			}
			if d.isDir() || compat.IsMarker(d.name) || d.statLocked().Size == 0 && IsScratchName(d.name) {
				continue
			}
			format, isData := input.GetFormat(d.name)
			if !isData || d.hasScratchNameBelowLocked(e) {
				return errkind.Invalid.Errorf("%s is not a finished data file: remove or rename it", d.getPathLocked())
			}
			*files = append(*files, d.newInputFileLocked(d.getTargetLocked(e, rowTarget), d.name, format))
		}
		return nil
	}, func(files inputFiles, options ingest.CommitOptions) error {
		options.Name = name
		_, err := ingest.Commit(ctx, target, files, options)
		return err
	})
}

// hasScratchNameBelowLocked reports whether a name between ancestor (exclusive) and e marks e as unfinished.
func (e *Entry) hasScratchNameBelowLocked(ancestor *Entry) bool {
	for ; e != ancestor; e = e.parent {
		if IsScratchName(e.name) && (!e.isDir() || !ingest.IsKeyValue(e.name)) {
			return true
		}
	}
	return false
}

// getTargetLocked extends target, which is that of ancestor, by the key=value directories between ancestor and e.
func (e *Entry) getTargetLocked(ancestor *Entry, target ingest.Target) ingest.Target {
	if e.parent == ancestor {
		return target
	}
	if target = e.parent.getTargetLocked(ancestor, target); ingest.IsKeyValue(e.parent.name) {
		return target.WithChild(e.parent.name)
	}
	return target
}

// newInputFileLocked reuses the conversion of e, if that is usable.
func (e *Entry) newInputFileLocked(target ingest.Target, name string, format input.Format) *ingest.InputFile {
	file := &ingest.InputFile{Target: target, Name: name, Format: format, Attr: e.statLocked(), WithContent: e.WithContent}
	if e.converted != nil && file.TakeConversion(e.converted) {
		e.converted = nil
	}
	return file
}

// commitRows seals e, stores the intent of a directory, calls insert with the files that collectLocked has found, and removes e.
func (e *Entry) commitRows(
	ctx context.Context, target ingest.Target, collectLocked func(*inputFiles) error, insert func(inputFiles, ingest.CommitOptions) error,
) error {
	s, tableName := e.store, target.Ingester.Entry.Name
	var files inputFiles
	defer files.discard()
	e.waitForRelease(ctx)
	i, err := e.markSealed(tableName, func() error { return collectLocked(&files) })
	if err != nil {
		return err
	}
	defer s.activity.BeginCommit()()
	nextState, isRetry := inDoubt, i != nil // After a panic, the commit state is unknown.
	defer func() { s.resolveIntent(e, i, nextState) }()
	var options ingest.CommitOptions
	if isRetry {
		options.Precondition = func(ctx context.Context) error { return s.checkUncommitted(ctx, i) }
		err = options.Precondition(ctx)
	} else if e.isDir() && len(files) > 0 {
		i, err = s.writeIntent(e, tableName)
	}
	if err == nil {
		if i != nil {
			options.ScratchToken = i.token
		}
		err = insert(files, options)
	}
	if err != nil && !errors.Is(err, errAlreadyCommitted) {
		// After a failed retry, the first attempt is still in doubt.
		if !isRetry && !errors.Is(err, errkind.CommitStateUnknown) {
			nextState = unsealed
		}
		return err
	}
	if err := e.removeSubtree(); err != nil {
		// The rows are committed, and an error would cause a retry that inserts them again. The intent stays, for recovery to finish the removal.
		s.activity.ReportFailure(ctx, "removing inserted scratch", e.Path(), err)
	} else {
		nextState = sealed
	}
	return nil
}

// markSealed returns the intent of the first attempt if e is in doubt for the same table.
func (e *Entry) markSealed(tableName catalog.Name, collectLocked func() error) (retried *intent, err error) {
	s := e.store
	s.changeMu.Lock()
	defer s.changeMu.Unlock()
	defer e.lockStore()()
	index := slices.IndexFunc(s.inDoubtIntents, func(i *intent) bool { return i.entry == e && slices.Equal(i.Table, tableName) })
	for _, descendant := range e.listSubtreeLocked() {
		if err := descendant.checkChangeableLocked(); err != nil && (index < 0 || err != errInDoubt) {
			return nil, err
		}
	}
	if writers := e.listUnfinishedWritersLocked(); len(writers) > 0 {
		return nil, errkind.NotPermitted.Errorf("%s is still open for writing: close it first", writers[0].entry.getPathLocked())
	}
	if err := collectLocked(); err != nil {
		return nil, err
	}
	if index >= 0 {
		retried = s.inDoubtIntents[index]
		s.inDoubtIntents = slices.Delete(s.inDoubtIntents, index, index+1)
	}
	e.setStateLocked(sealed)
	return retried, nil
}

func (e *Entry) setStateLocked(state sealState) {
	for _, descendant := range e.listSubtreeLocked() {
		descendant.state = state
	}
}

// Only RELEASE proves that no handle is open. The kernel sends it just after the last close has returned.
const (
	releaseTimeout = time.Second
	// finishedReleaseTimeout is for a handle whose last close has apparently been seen.
	finishedReleaseTimeout = 10 * time.Second
)

// listUnfinishedWritersLocked returns the handles whose processes may still have rows in their buffers.
// A file that is synced and then renamed is complete: that is how programs publish one.
func (e *Entry) listUnfinishedWritersLocked() (writers []*Writer) {
	for _, descendant := range e.listSubtreeLocked() {
		for _, w := range descendant.writers {
			if descendant != e || !w.isSynced {
				writers = append(writers, w)
			}
		}
	}
	return writers
}

// waitForRelease stops at the first unfinished handle that stays open.
func (e *Entry) waitForRelease(ctx context.Context) {
	timeouts := map[*Writer]time.Duration{}
	unlock := e.lockStore()
	for _, w := range e.listUnfinishedWritersLocked() {
		if timeouts[w] = releaseTimeout; w.isFinished {
			timeouts[w] = finishedReleaseTimeout
		}
	}
	unlock()
	for w, timeout := range timeouts {
		select {
		case <-w.released:
		case <-time.After(timeout):
			return
		case <-ctx.Done():
			return
		}
	}
}
