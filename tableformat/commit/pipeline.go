// Package commit turns a planned change of a table's files into a snapshot. See Pipeline.
package commit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"

	"github.com/apache/iceberg-go/table"

	"icefs/cache"
	"icefs/tableformat/base/ctxmutex"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/datafile"
	"icefs/tableformat/metadata"
	"icefs/tableformat/tablestate"
)

const (
	// maxUnknownAttempts is how many attempts may end in an unknown state before the commit fails.
	maxUnknownAttempts = 3
	// Above either limit, the added files are synced before the commit lock is acquired.
	earlySyncFileCount, earlySyncBytes = 32, 4 << 20
	// MaxReplacementFiles bounds the number of files that FindReplacementFiles remembers.
	MaxReplacementFiles = 1 << 16
)

var (
	// ErrSnapshotStateUnknown is wrapped if the catalog may have accepted a snapshot.
	ErrSnapshotStateUnknown = errkind.CommitStateUnknown.Errorf("the commit may have been applied")
	// errWriteFailed marks an attempt that failed before its request to the catalog.
	errWriteFailed = errors.New("cannot write the snapshot")
)

// Pipeline makes all commits of one process to one branch of a table. The pipelines of a table's
// branches share one commit lock. CommitSnapshot takes a PendingSnapshot through these stages:
//
//  1. prepareOutsideLock plans it, writes the manifests of its added files and, if those are large,
//     syncs them. This is the slow part, so other commits proceed meanwhile.
//  2. commitOrWaitForLeader acquires the commit lock. Appends also wait in a queue, and the first to get the
//     lock becomes the leader: it commits the queued appends of its branch as one group, with one catalog
//     commit and a snapshot for each. Any other change is a group of one.
//  3. commitWithRetry refreshes the table and repeats, with backoff:
//     revalidate plans each member again on that state;
//     attemptCommit writes the manifest lists and the attachment, syncs all new files, and asks the
//     catalog to swap versions.
//  4. finish records the outcome and wakes the caller, which deletes the unused files without the lock.
//
// After a conflict the change is planned again on the winner's state, so each commit is as if it had
// been made alone. That is stricter than Java's validation, and it retries where Java fails.
//
// A pending snapshot is thus preparing, waiting, attempting or, after an attempt without a reply,
// unknown, until a refresh shows whether the table has its snapshot ID. It finishes as committed,
// empty (no snapshot), failed (its files are deleted) or ErrSnapshotStateUnknown. No file is deleted
// once any attempt has been unknown.
//
// The caller owns the fields of a PendingSnapshot until it enters the queue or acquires the lock, the
// leader from then until finish, and then the caller again. Only its list of written files has a
// mutex, for parallel writers. Lock order: commitLock, then either queueMu or that mutex.
type Pipeline struct {
	*sharedPipelineState
	branchName string
}

// sharedPipelineState is common to all branches of a table.
type sharedPipelineState struct {
	backend Backend
	// commitLock keeps the commits of this process from conflicting with each other.
	commitLock ctxmutex.Mutex

	queueMu      sync.Mutex
	appendQueues map[string][]*PendingSnapshot // by branch name

	// replacementFiles is updated under commitLock, so that the next commit's plan sees the update.
	replacementFiles *cache.LRU[replacedFile, []*datafile.File]
}

// replacedFile has the branch, since each branch can rewrite a file in its own way.
type replacedFile struct {
	branchName string
	id         tablestate.FileID
}

// Backend is a Pipeline's access to its catalog, with states of main. Files are written through the Storage of a State.
type Backend struct {
	// GetState returns the newest known state, without I/O.
	GetState func() *tablestate.State
	// Refresh loads the current state. It fails if the table is not writable.
	Refresh func(context.Context) (*tablestate.State, error)
	// Swap makes one catalog commit on base. It returns errkind.Conflict if another commit came first.
	Swap func(ctx context.Context, base *tablestate.State, requirements []table.Requirement, updates []table.Update) error
}

// NewPipeline returns the pipeline of main.
func NewPipeline(backend Backend) *Pipeline {
	countFiles := func(files []*datafile.File) int64 { return int64(1 + len(files)) }
	return &Pipeline{branchName: table.MainBranch, sharedPipelineState: &sharedPipelineState{
		backend: backend, appendQueues: map[string][]*PendingSnapshot{},
		replacementFiles: cache.NewLRU[replacedFile](MaxReplacementFiles, countFiles),
	}}
}

// WithBranch returns the pipeline of another branch of the table.
func (p *Pipeline) WithBranch(name string) *Pipeline { return &Pipeline{p.sharedPipelineState, name} }

// BranchName returns the branch that p commits to.
func (p *Pipeline) BranchName() string { return p.branchName }

func (p *Pipeline) refreshBranch(ctx context.Context) (*tablestate.State, error) {
	state, err := p.backend.Refresh(ctx)
	if err != nil {
		return nil, err
	}
	return state.GetBranch(p.branchName), nil
}

// LockCommits blocks all commits until unlock is called.
func (p *Pipeline) LockCommits(ctx context.Context) (unlock func(), err error) {
	return p.commitLock.Unlock, p.commitLock.Lock(ctx)
}

// FindReplacementFiles returns the files to which a commit of p moved the remaining rows of file.
func (p *Pipeline) FindReplacementFiles(file *datafile.File) (_ []*datafile.File, isKnown bool) {
	return p.replacementFiles.Get(replacedFile{p.branchName, tablestate.GetFileID(file)})
}

// CommitSnapshot commits pending durably. Every snapshot that icefs creates goes through it.
func (p *Pipeline) CommitSnapshot(ctx context.Context, pending *PendingSnapshot) (Result, error) {
	if pending.err = p.prepareOutsideLock(ctx, pending); pending.err == nil {
		p.commitOrWaitForLeader(ctx, pending)
	}
	RemoveUnusedFiles(ctx, p.backend.GetState().Storage, slices.Concat(pending.listUnusedFiles(), pending.unusedAttachments))
	if pending.err != nil || pending.committed.snapshot == nil {
		return Result{}, pending.err
	}
	return pending.committed.change.buildResult(pending.snapshotID), nil
}

// PlanSnapshot returns the result that CommitSnapshot would have on the current state, and leaves no file.
func (p *Pipeline) PlanSnapshot(ctx context.Context, pending *PendingSnapshot) (_ Result, err error) {
	defer errkind.Recover(&err)
	state, err := p.refreshBranch(ctx)
	if err != nil {
		return Result{}, err
	}
	defer func() { RemoveUnusedFiles(ctx, state.Storage, pending.listUnusedFiles()) }()
	_, change, err := pending.planChange(ctx, state)
	if err != nil {
		return Result{}, err
	}
	return change.buildResult(0), nil
}

func (p *Pipeline) prepareOutsideLock(ctx context.Context, pending *PendingSnapshot) (err error) {
	defer errkind.Recover(&err)
	state := p.backend.GetState().GetBranch(p.branchName)
	if !pending.IsAppend || state.CheckBranch() != nil {
		if state, err = p.refreshBranch(ctx); err != nil {
			return err
		}
	}
	if err := pending.prepare(ctx, state); errkind.GetKind(err) == errkind.Conflict {
		return nil // The conflict may be with a commit that still holds the lock, so revalidate decides.
	} else if err != nil {
		return err
	}
	if added := pending.change.Added; len(added) > earlySyncFileCount || CountFiles(added).bytes > earlySyncBytes {
		return syncAttempts(ctx, state, []*PendingSnapshot{pending}, []attempt{{change: pending.change}}, nil)
	}
	return nil
}

// commitOrWaitForLeader returns when pending is finished, by this goroutine or by the leader of its group.
func (p *Pipeline) commitOrWaitForLeader(ctx context.Context, pending *PendingSnapshot) {
	lockCtx, stopWaiting := context.WithCancel(ctx)
	pending.stopWaiting = stopWaiting
	pending.completion.Add(1)
	if pending.IsAppend {
		p.enqueue(pending)
	}
	if err := p.commitLock.Lock(lockCtx); err != nil {
		if !pending.IsAppend || p.dequeue(pending) {
			p.finish(pending, attempt{}, err)
		}
		pending.completion.Wait()
		return
	}
	defer p.commitLock.Unlock()
	if pending.isFinished {
		return
	}
	group := []*PendingSnapshot{pending}
	if pending.IsAppend {
		group = p.dequeueAll()
	}
	if len(group) > 1 {
		ctx = context.WithoutCancel(ctx) // Cancelling the leader must not fail the other members.
	}
	p.commitGroup(ctx, group)
}

func (p *Pipeline) enqueue(pending *PendingSnapshot) {
	p.queueMu.Lock()
	defer p.queueMu.Unlock()
	p.appendQueues[p.branchName] = append(p.appendQueues[p.branchName], pending)
}

// dequeue returns false if a leader has already taken pending.
func (p *Pipeline) dequeue(pending *PendingSnapshot) bool {
	p.queueMu.Lock()
	defer p.queueMu.Unlock()
	queue := p.appendQueues[p.branchName]
	index := slices.Index(queue, pending)
	if index >= 0 {
		p.appendQueues[p.branchName] = slices.Delete(queue, index, index+1)
	}
	return index >= 0
}

func (p *Pipeline) dequeueAll() []*PendingSnapshot {
	p.queueMu.Lock()
	defer p.queueMu.Unlock()
	group := p.appendQueues[p.branchName]
	delete(p.appendQueues, p.branchName)
	return group
}

// commitGroup finishes every member of group.
func (p *Pipeline) commitGroup(ctx context.Context, group []*PendingSnapshot) {
	err := p.commitWithRetry(ctx, slices.Clone(group))
	group = removeFinished(group)
	for _, pending := range group {
		if errors.Is(err, errWriteFailed) && !errors.Is(err, ErrSyncFailed) && len(group) > 1 {
			p.commitGroup(ctx, []*PendingSnapshot{pending}) // Another member's files may have caused the error.
		} else {
			p.finish(pending, attempt{}, err)
		}
	}
}

func removeFinished(group []*PendingSnapshot) []*PendingSnapshot {
	return slices.DeleteFunc(group, func(pending *PendingSnapshot) bool { return pending.isFinished })
}

// commitWithRetry returns the error for the members that it has not finished. It modifies group.
func (p *Pipeline) commitWithRetry(ctx context.Context, group []*PendingSnapshot) (err error) {
	defer errkind.Recover(&err)
	var lastErr error
	for delays := newBackoff(); ; {
		state, err := p.refreshBranch(ctx)
		if err != nil {
			return err
		}
		for _, pending := range group {
			p.revalidate(ctx, state, pending)
		}
		if group = removeFinished(group); len(group) == 0 {
			return nil
		}
		if len(group[0].unknownAttempts) == maxUnknownAttempts {
			return lastErr
		}
		lastErr = p.attemptCommit(ctx, state, group)
		switch {
		case errors.Is(lastErr, errkind.CommitStateUnknown):
			ctx = context.WithoutCancel(ctx) // Only a refresh can determine the outcome.
		case errkind.GetKind(lastErr) != errkind.Conflict:
			return lastErr
		}
		if err := delays.wait(ctx, state, lastErr); err != nil {
			return err
		}
	}
}

// revalidate plans pending on state. It finishes pending if state already has its snapshot,
// if an earlier attempt's outcome can no longer be determined, or if the plan is empty or fails.
func (p *Pipeline) revalidate(ctx context.Context, state *tablestate.State, pending *PendingSnapshot) {
	if snapshot := state.Metadata.SnapshotByID(pending.snapshotID); snapshot != nil {
		pending.recordUnknownAttempt(snapshot) // It is not known to be durable until the sync succeeds.
		err := state.Storage.Sync(ctx, []string{state.Location})
		if errors.Is(err, fs.ErrNotExist) {
			err = nil // A later version has replaced the metadata file.
		}
		p.finish(pending, pending.attempts[snapshot.ManifestList], err)
		return
	}
	pending.unknownAttempts = slices.DeleteFunc(pending.unknownAttempts, func(s *table.Snapshot) bool {
		return metadata.IsSuperseded(state.Metadata, p.branchName, s)
	})
	// A request that may still be in flight can be repeated on the same parent, since at most one of the two succeeds.
	for _, snapshot := range pending.unknownAttempts {
		if !tablestate.IsSameID(snapshot.ParentSnapshotID, getSnapshotID(state.GetHeadSnapshot())) {
			errExpired := errors.New("the snapshots that followed its parent have expired, or the branch has been reset")
			p.finish(pending, attempt{}, fmt.Errorf("cannot verify it, because %v", cmp.Or(state.CheckBranch(), errExpired)))
			return
		}
	}
	if err := pending.prepare(ctx, state); err != nil || pending.change.IsEmpty() && !pending.IsEmptyAllowed {
		p.finish(pending, attempt{}, err)
	}
}

// attemptCommit chains the snapshots of group onto state, and finishes the group if the catalog accepts them.
func (p *Pipeline) attemptCommit(ctx context.Context, state *tablestate.State, group []*PendingSnapshot) error {
	m, first := state.Metadata, group[0]
	attempts, attachment, err := writeSnapshots(ctx, first.schemaUpdate.State, group)
	if err != nil {
		first.unusedAttachments = append(first.unusedAttachments, attachment.listWrittenFiles(m)...)
		return fmt.Errorf("%w: %w", errWriteFailed, err)
	}
	requirements := []table.Requirement{
		table.AssertTableUUID(m.TableUUID()),
		table.AssertCurrentSchemaID(m.CurrentSchema().ID),
		table.AssertRefSnapshotID(p.branchName, getSnapshotID(state.GetHeadSnapshot())),
	}
	ref := cmp.Or(first.NewBranch, tablestate.FindRef(m, p.branchName))
	requirements = appendDistinctRequirements(requirements, first.schemaUpdate.Requirements)
	updates := slices.Clone(first.schemaUpdate.Updates)
	for i, pending := range group {
		snapshot := attempts[i].snapshot
		updates = append(updates, table.NewAddSnapshotUpdate(snapshot), NewRefUpdate(p.branchName, ref, snapshot.SnapshotID))
		pending.attempts[snapshot.ManifestList] = attempts[i]
	}
	err = p.swapVersion(ctx, state, requirements, append(updates, attachment.buildUpdates(m)...))
	first.unusedAttachments = append(first.unusedAttachments, attachment.listUnusedFiles(m, err)...)
	for i, pending := range group {
		if err == nil {
			p.finish(pending, attempts[i], nil)
		} else if errors.Is(err, errkind.CommitStateUnknown) {
			// The group commits atomically, so its first snapshot determines the outcome of each member.
			pending.recordUnknownAttempt(attempts[0].snapshot)
		}
	}
	return err
}

// appendDistinctRequirements keeps one requirement of each type, since a REST catalog may refuse a second.
func appendDistinctRequirements(requirements, others []table.Requirement) []table.Requirement {
	for _, other := range others {
		if !slices.ContainsFunc(requirements, func(r table.Requirement) bool { return r.GetType() == other.GetType() }) {
			requirements = append(requirements, other)
		}
	}
	return requirements
}

// swapVersion ignores cancellation once it has started, since that would leave the commit state unknown.
func (p *Pipeline) swapVersion(ctx context.Context, base *tablestate.State, requirements []table.Requirement, updates []table.Update) (err error) {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = errkind.CommitStateUnknown.Errorf("internal error during the commit: %s", errkind.LogPanic(cause))
		}
	}()
	return p.backend.Swap(context.WithoutCancel(ctx), base.GetBranch(table.MainBranch), requirements, updates)
}

// finish returns pending to its caller, with the attempt that was committed or with an error.
func (p *Pipeline) finish(pending *PendingSnapshot, committed attempt, err error) {
	if err != nil && len(pending.unknownAttempts) > 0 {
		err = fmt.Errorf("%w, so look for snapshot %d before retrying: %w", ErrSnapshotStateUnknown, pending.snapshotID, err)
	}
	for id, files := range committed.change.Replacements {
		p.replacementFiles.Put(replacedFile{p.branchName, id}, files)
	}
	pending.isFinished, pending.committed, pending.err = true, committed, err
	pending.stopWaiting()
	pending.completion.Done()
}

// AlterMetadata commits the metadata updates that plan returns for the current state, without a snapshot.
// It calls plan again after each conflict, and commits nothing if there are no updates.
func (p *Pipeline) AlterMetadata(ctx context.Context, plan func(*tablestate.State) ([]table.Requirement, []table.Update, error)) error {
	if err := p.commitLock.Lock(ctx); err != nil {
		return err
	}
	defer p.commitLock.Unlock()
	for delays := newBackoff(); ; {
		state, err := p.refreshBranch(ctx)
		if err == nil {
			err = state.CheckBranch()
		}
		if err != nil {
			return err
		}
		requirements, updates, err := plan(state)
		if err != nil || len(updates) == 0 {
			return err
		}
		err = p.swapVersion(ctx, state, requirements, updates)
		if errkind.GetKind(err) != errkind.Conflict || errors.Is(err, errkind.CommitStateUnknown) {
			return err
		}
		if err := delays.wait(ctx, state, err); err != nil {
			return err
		}
	}
}
