package loadhistory

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"icefs/tableformat"
	"icefs/tableformat/base/ctxmutex"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/parallel"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/commit"
	"icefs/tableformat/storage"
)

const (
	// verifyInterval is how often a mount that uses the history checks that its files still exist.
	verifyInterval = time.Second
	// maxReadAttempts bounds the race with other mounts, which delete the segments that they merge.
	maxReadAttempts  = 20
	maxParallelReads = 16
)

// segmentStore keeps the segments that a table's metadata references: in the warehouse, in memory,
// and as copies in the state directory, from which a deleted segment is restored.
type segmentStore struct {
	table   *tableformat.Table
	options Options

	// mu is the History's, and every method needs it. Only callUnlocked releases it, and then runs deferredActions.
	mu              *ctxmutex.Mutex
	deferredActions []func()
	// segments are sorted by name, and so by age.
	segments []*segment
	// incompleteErr describes a referenced segment that cannot be read, or is nil.
	incompleteErr error
	verifiedAt    time.Time
	// uncommitted is the segment that was written for the latest commit attempt.
	uncommitted *segment
}

// filterTransientError returns err if a retry could succeed, and otherwise nil.
func filterTransientError(ctx context.Context, err error) error {
	if ctx.Err() != nil || retry.IsTransient(err) || errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
		return err
	}
	return nil
}

func listSegmentLocations(state *tableformat.State) map[string]string {
	locations := commit.ListAttachments(state.Metadata)
	maps.DeleteFunc(locations, func(name, _ string) bool { return !strings.HasPrefix(name, segmentPrefix) })
	return locations
}

func (s *segmentStore) isVerificationDue() bool { return time.Since(s.verifiedAt) > verifyInterval }

// loadSegments reads the segments of the table's newest known state, which it returns.
func (s *segmentStore) loadSegments(ctx context.Context) (*tableformat.State, error) {
	segmentsByName := map[string]*segment{}
	for _, loaded := range append(slices.Clip(s.segments), s.uncommitted) {
		if loaded != nil {
			segmentsByName[loaded.name] = loaded
		}
	}
	shouldVerify := s.isVerificationDue()
	for range maxReadAttempts {
		state := s.table.State()
		locations := listSegmentLocations(state)
		failures, err := s.fetchSegments(ctx, state, locations, segmentsByName, shouldVerify)
		if err != nil {
			return nil, err
		}
		if len(failures) > 0 {
			if newest, err := s.table.Refresh(ctx); err != nil {
				return nil, err
			} else if !maps.Equal(locations, listSegmentLocations(newest)) {
				continue
			}
		}
		s.incompleteErr = nil
		for name, cause := range failures {
			if !s.restoreSegment(ctx, state, name, locations[name], segmentsByName, cause) {
				s.incompleteErr = errkind.NotPermitted.Errorf("the load history is incomplete, so a repeated load cannot be detected: %s: %v; "+
					"use the table on a mount that has a copy, which restores it, or write `reset load history` to .ctl", locations[name], cause)
			}
		}
		s.replaceSegments(state, locations, segmentsByName)
		if shouldVerify {
			s.verifiedAt = time.Now()
		}
		return state, nil
	}
	return nil, errkind.Conflict.Errorf("the load history changed %d times while it was read: retry the operation", maxReadAttempts)
}

// fetchSegments adds the segments at locations to segmentsByName, and returns the error of each that it cannot read.
// With shouldVerify, it also checks that the segments already in segmentsByName still exist in the warehouse.
func (s *segmentStore) fetchSegments(ctx context.Context, state *tableformat.State, locations map[string]string,
	segmentsByName map[string]*segment, shouldVerify bool) (map[string]error, error) {
	names := slices.DeleteFunc(slices.Collect(maps.Keys(locations)), func(name string) bool { return segmentsByName[name] != nil && !shouldVerify })
	segments, causes := make([]*segment, len(names)), make([]error, len(names))
	err := parallel.ForEachWithLimit(ctx, maxParallelReads, len(names), func(ctx context.Context, i int) error {
		if loaded := segmentsByName[names[i]]; loaded != nil && loaded.isStored {
			_, causes[i] = state.Storage.Stat(ctx, locations[names[i]])
		} else {
			segments[i], causes[i] = s.readSegment(ctx, state, names[i], locations[names[i]])
		}
		return filterTransientError(ctx, causes[i])
	})
	failures := map[string]error{}
	for i, name := range names {
		if causes[i] != nil {
			failures[name] = causes[i]
		} else if segments[i] != nil {
			segmentsByName[name] = segments[i]
		}
	}
	return failures, err
}

func (s *segmentStore) readSegment(ctx context.Context, state *tableformat.State, name, location string) (*segment, error) {
	data, err := state.Storage.ReadFile(ctx, location)
	if err != nil {
		return nil, err
	}
	loaded, err := decodeSegment(name, data)
	if err != nil {
		return nil, err
	}
	loaded.isStored = true
	s.writeCopy(state, name, data)
	return loaded, nil
}

// restoreSegment reports whether this mount has a copy of a missing segment, and schedules writing it back to location.
func (s *segmentStore) restoreSegment(ctx context.Context, state *tableformat.State, name, location string,
	segmentsByName map[string]*segment, cause error) bool {
	if _, isNewer := errors.AsType[newerVersionError](cause); isNewer {
		return false
	}
	if segmentsByName[name] == nil {
		data, _ := os.ReadFile(filepath.Join(s.getCopyDirectory(state), name))
		copied, err := decodeSegment(name, data)
		if err != nil {
			return false
		}
		segmentsByName[name] = copied
	}
	restored := segmentsByName[name]
	if restored.isStored = false; s.options.IsReadOnly || state.ReadOnly != nil {
		return true
	}
	data := restored.encode()
	s.deferredActions = append(s.deferredActions, func() {
		files := state.Storage
		if files.MkdirAll(ctx, strings.TrimSuffix(location, "/"+name)) == nil && files.Replace(ctx, location, data) == nil &&
			files.Sync(ctx, []string{location}) == nil && s.mu.Lock(ctx) == nil {
			restored.isStored = true
			s.mu.Unlock()
			slog.Warn("restored a load history file from this mount's copy", "file", location, "cause", cause)
		}
	})
	return true
}

func (s *segmentStore) replaceSegments(state *tableformat.State, locations map[string]string, segmentsByName map[string]*segment) {
	isFirstLoad := s.verifiedAt.IsZero()
	s.segments = nil
	for _, name := range slices.Sorted(maps.Keys(locations)) {
		if segmentsByName[name] != nil {
			s.segments = append(s.segments, segmentsByName[name])
		}
	}
	if s.uncommitted != nil && locations[s.uncommitted.name] != "" {
		s.uncommitted = nil
	}
	copies := slices.Collect(maps.Keys(segmentsByName))
	if isFirstLoad {
		files, _ := os.ReadDir(s.getCopyDirectory(state))
		for _, file := range files {
			copies = append(copies, file.Name())
		}
	}
	for _, name := range copies {
		if locations[name] == "" && (s.uncommitted == nil || s.uncommitted.name != name) {
			s.removeCopy(state, name)
		}
	}
}

func (s *segmentStore) getCopyDirectory(state *tableformat.State) string {
	return filepath.Join(s.options.StateDirectory, "load-history", state.Metadata.TableUUID().String())
}

// writeCopy neither syncs nor fails: the warehouse has the original, and a partial copy fails its checksum.
func (s *segmentStore) writeCopy(state *tableformat.State, name string, data []byte) {
	path := filepath.Join(s.getCopyDirectory(state), name)
	err := os.WriteFile(path, data, 0o600)
	if errors.Is(err, os.ErrNotExist) && os.MkdirAll(filepath.Dir(path), 0o700) == nil {
		err = os.WriteFile(path, data, 0o600)
	}
	if err != nil {
		slog.Warn("cannot copy a load history file to the state directory", "error", err)
	}
}

func (s *segmentStore) removeCopy(state *tableformat.State, name string) {
	// After a failure, the first load of the next mount retries.
	s.deferredActions = append(s.deferredActions, func() { _ = os.Remove(filepath.Join(s.getCopyDirectory(state), name)) })
}

// prepareSegment writes a segment with entries for a commit on base. If the write is rejected and
// isRequired is false, the commit still references the segment: other mounts then detect that their
// history is incomplete, and this mount restores the file once it has write access.
func (s *segmentStore) prepareSegment(ctx context.Context, base *tableformat.State, existing []*segment, entries []*historyEntry,
	isRequired bool) (commit.AttachmentChange, error) {
	if s.uncommitted != nil {
		s.removeCopy(base, s.uncommitted.name)
		s.uncommitted = nil
	}
	next, removed := mergeSegments(existing, entries)
	data, location := next.encode(), commit.GetAttachmentLocation(base.Metadata, next.name)
	var err error
	// The caller holds the table's commit lock, which excludes other writers meanwhile.
	s.callUnlocked(ctx, func() { err = storage.WriteFile(ctx, base.Storage, location, data) })
	if next.isStored = err == nil; err != nil {
		if isRequired || filterTransientError(ctx, err) != nil || errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
			return commit.AttachmentChange{}, fmt.Errorf("cannot write the load history, which needs write access to %s: %w",
				strings.TrimSuffix(location, next.name), err)
		}
		slog.Warn("the load history is kept in the state directory only", "file", location, "error", err)
		next, removed = mergeSegments(slices.DeleteFunc(slices.Clone(existing), func(s *segment) bool { return s.isStored }), entries)
		data = next.encode()
	}
	s.uncommitted = next
	s.writeCopy(base, next.name, data)
	return commit.AttachmentChange{Added: next.name, IsWritten: next.isStored, Removed: removed}, nil
}

// callUnlocked releases mu for the deferred actions and call.
func (s *segmentStore) callUnlocked(ctx context.Context, call func()) {
	actions := append(s.deferredActions, call)
	s.deferredActions = nil
	s.mu.Unlock()
	defer func() { _ = s.mu.Lock(context.WithoutCancel(ctx)) }() // Only cancellation can fail it.
	for _, action := range actions {
		action()
	}
}
