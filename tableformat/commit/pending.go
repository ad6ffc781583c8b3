package commit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"icefs/tableformat/datafile"
	"icefs/tableformat/manifest"
	"icefs/tableformat/metadata"
	"icefs/tableformat/storage"
	"icefs/tableformat/tablestate"
)

// ErrSyncFailed marks files that must never be committed. The kernel reports a failed
// write only once, so a second sync would succeed although the bytes are lost.
var ErrSyncFailed = errors.New("cannot make the new files durable")

// Planner returns the change to make to a state. It is called again for each newer state.
type Planner func(context.Context, *tablestate.State) (Change, error)

// SchemaUpdate is the part of a catalog commit that changes the schema before the snapshot is added.
type SchemaUpdate struct {
	Requirements []table.Requirement
	Updates      []table.Update
	// State is the table with Updates applied. No catalog has it.
	State *tablestate.State
}

// SnapshotOptions tie a new snapshot to an attachment. The zero value has a random ID and no attachment.
type SnapshotOptions struct {
	// SnapshotID comes from NewSnapshotID, for a caller that needs it before the commit.
	SnapshotID int64
	Attacher   Attacher
}

// NewSnapshotID returns a random positive ID.
func NewSnapshotID() int64 { return 1 + rand.Int64N(math.MaxInt64) }

// PendingSnapshot is one commit in a Pipeline, like Java's SnapshotProducer. It keeps what
// one attempt wrote for the next, so that a retry is short and unlikely to conflict.
type PendingSnapshot struct {
	Plan Planner
	// IsAppend means that Plan reads no files, so the snapshot may follow another in one catalog commit.
	IsAppend bool
	// NewBranch, if set, has the retention settings of a branch that the snapshot starts.
	NewBranch *table.SnapshotRef
	// IsEmptyAllowed commits a snapshot even if the change is empty.
	IsEmptyAllowed bool
	// UpdateSchema, if set, is called before each Plan, which then gets the updated state. It excludes IsAppend.
	UpdateSchema func(*tablestate.State) (SchemaUpdate, error)

	snapshotID int64
	writeID    uuid.UUID
	attacher   Attacher // may be nil

	// The latest plan.
	plannedState      *tablestate.State
	schemaUpdate      SchemaUpdate
	change            Change
	addedManifests    []manifest.Manifest
	filteredManifests map[manifestKey][]manifest.Manifest // nil for a manifest that has no removed file

	// The record of all attempts.
	isSynced          map[string]bool
	attempts          map[string]attempt // by manifest list location
	unknownAttempts   []*table.Snapshot
	skipCleanup       bool
	unusedAttachments []string

	mu               sync.Mutex
	writtenFiles     []string
	nextSerialNumber int

	// The outcome, set by Pipeline.finish.
	isFinished  bool
	committed   attempt
	err         error
	stopWaiting context.CancelFunc // ends the caller's wait for the commit lock
	completion  sync.WaitGroup
}

// attempt is the snapshot that one request to the catalog contains for a PendingSnapshot.
type attempt struct {
	snapshot  *table.Snapshot
	manifests []manifest.Manifest
	change    Change
}

// NewPendingSnapshot returns a pending snapshot whose Plan the caller must set.
func NewPendingSnapshot(options SnapshotOptions) *PendingSnapshot {
	return &PendingSnapshot{
		snapshotID: cmp.Or(options.SnapshotID, NewSnapshotID()),
		attacher:   options.Attacher,
		writeID:    uuid.New(),
		isSynced:   map[string]bool{},
		attempts:   map[string]attempt{},
	}
}

// TakeOwnership registers data files that Plan has written. They are deleted unless the committed snapshot adds them.
func (p *PendingSnapshot) TakeOwnership(files []*datafile.File) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, file := range files {
		file.SnapshotID = p.snapshotID // so that its FileID is that of the live file
		p.writtenFiles = append(p.writtenFiles, file.Path)
	}
}

// prepare plans p on state, and writes the manifests of the files that it adds.
func (p *PendingSnapshot) prepare(ctx context.Context, state *tablestate.State) error {
	if p.plannedState == state {
		return nil
	}
	update, change, err := p.planChange(ctx, state)
	if err != nil {
		return err
	}
	isSameFormat := p.plannedState != nil && p.plannedState.Metadata.Version() == state.Metadata.Version()
	isSameFile := func(a, b *datafile.File) bool { return tablestate.GetFileID(a) == tablestate.GetFileID(b) }
	if !isSameFormat || !slices.EqualFunc(p.change.Added, change.Added, isSameFile) {
		manifests, err := p.writeAddedManifests(ctx, update.State, change.Added)
		if err != nil {
			return err
		}
		p.addedManifests = manifests
	}
	if !isSameFormat || !slices.EqualFunc(p.change.Removed, change.Removed, isSameFile) {
		p.filteredManifests = map[manifestKey][]manifest.Manifest{}
	}
	p.plannedState, p.schemaUpdate, p.change = state, update, change
	return nil
}

// planChange returns a SchemaUpdate that has only state if the schema stays as it is.
func (p *PendingSnapshot) planChange(ctx context.Context, state *tablestate.State) (update SchemaUpdate, change Change, err error) {
	if err := state.CheckBranch(); err != nil && p.NewBranch == nil {
		return update, change, err
	}
	if update.State = state; p.UpdateSchema != nil {
		if update, err = p.UpdateSchema(state); err != nil {
			return update, change, err
		}
	}
	change, err = p.Plan(ctx, update.State)
	return update, change, err
}

func (p *PendingSnapshot) recordUnknownAttempt(snapshot *table.Snapshot) {
	p.skipCleanup, p.unknownAttempts = true, append(p.unknownAttempts, snapshot)
}

// newMetadataLocation names a file as Java does. nameFormat takes writeID and a serial number.
func (p *PendingSnapshot) newMetadataLocation(state *tablestate.State, nameFormat string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	location := storage.Join(metadata.GetDirectory(state.Metadata), fmt.Sprintf(nameFormat, p.writeID, p.nextSerialNumber))
	p.nextSerialNumber++
	p.writtenFiles = append(p.writtenFiles, location)
	return location
}

// listNewFiles returns every new file that an attempt refers to.
func (p *PendingSnapshot) listNewFiles(a attempt) []string {
	locations := slices.Compact(slices.Sorted(slices.Values(ListPaths(a.change.Added)))) // Deletion vectors share a path.
	for _, m := range a.manifests {
		if m.SnapshotID == p.snapshotID {
			locations = append(locations, m.Path)
		}
	}
	if a.snapshot != nil {
		locations = append(locations, a.snapshot.ManifestList)
	}
	return locations
}

// listUnusedFiles returns the written files that no snapshot can refer to, once p is finished.
func (p *PendingSnapshot) listUnusedFiles() []string {
	if p.skipCleanup {
		return nil
	}
	isUsed := map[string]bool{}
	for _, location := range p.listNewFiles(p.committed) {
		isUsed[location] = true
	}
	return slices.DeleteFunc(p.writtenFiles, func(location string) bool { return isUsed[location] })
}

// syncAttempts makes durable otherFiles and the new files of attempts, which has one for each member of group.
func syncAttempts(ctx context.Context, state *tablestate.State, group []*PendingSnapshot, attempts []attempt, otherFiles []string) error {
	locations := otherFiles
	for i, p := range group {
		unsynced := slices.DeleteFunc(p.listNewFiles(attempts[i]), func(location string) bool { return p.isSynced[location] })
		locations = append(locations, unsynced...)
	}
	err := state.Storage.Sync(ctx, locations)
	if errors.Is(err, fs.ErrNotExist) {
		return err
	} else if err != nil {
		return fmt.Errorf("%w: %w", ErrSyncFailed, err)
	}
	for i, p := range group {
		for _, location := range p.listNewFiles(attempts[i]) {
			p.isSynced[location] = true
		}
	}
	return nil
}

func ListPaths(files []*datafile.File) []string {
	paths := make([]string, len(files))
	for i, file := range files {
		paths[i] = file.Path
	}
	return paths
}

// RemoveUnusedFiles deletes files that nothing refers to. It continues after an error, which only leaves an orphan.
func RemoveUnusedFiles(ctx context.Context, store storage.Storage, locations []string) {
	ctx = context.WithoutCancel(ctx)
	var removals errgroup.Group
	removals.SetLimit(storage.MaxConcurrentRequests)
	for _, location := range locations {
		removals.Go(func() error { return store.Remove(ctx, location) })
	}
	if err := removals.Wait(); err != nil {
		slog.Warn("an unused file was left for `remove orphans`", "error", err)
	}
}
