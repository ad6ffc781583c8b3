// Package layout presents the live files of a snapshot as key=value directories.
//
// A Tree is one view of one snapshot. A Dir is a path in it, and each path element is a partition key with
// a value. So a Dir is a row filter: it contains each matching live row once, whichever spec wrote the row.
// Directories are never derived from storage paths.
//
// A file is assigned to directories by the cheapest exact method: by its partition values, together with all
// files that have the same values; otherwise by its column bounds; otherwise by reading its key columns, after
// which it appears as one file split in each directory that it has rows for. Each step runs only when a listing
// needs it. A listing passes its files to its subdirectories, so a walk processes the table once, and a direct
// lookup processes only the files that can match the path.
package layout

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/cache"
	"icefs/tableformat"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/manifest"
	"icefs/tableformat/partition"
)

// TreeVersion identifies a tree, so that OpenAt can reopen it after later commits.
type TreeVersion struct {
	HasSnapshot bool
	SnapshotID  int64
	SchemaID    int
	// SpecID is the current spec, or noSpec.
	SpecID int
	// View has the table's ViewProperty applied.
	View View
	// IsReadOnly is set for stored files, for a snapshot that is not selected as a branch, and for a Ref from ViewProperty.
	IsReadOnly bool
}

// noSpec is the current spec in time travel: a snapshot records none, and later evolution must not change its tree.
const noSpec = -1

// listingCacheBytes bounds the cached listings of one tree.
const listingCacheBytes = 48 << 20

// Tree is the directories of one view of one snapshot. It is safe for concurrent use.
type Tree struct {
	state   *tableformat.State
	version TreeVersion
	schema  *iceberg.Schema
	files   *manifest.LiveFiles
	keys    *partitionKeyIndex

	// canUseStoredNames is set if only deletes and splits can make a file's content differ from the stored file.
	canUseStoredNames bool
	listings          *cache.LRU[string, *listing]
	getOldestTime     func() time.Time
}

// Open returns the current tree of view. It reads only the manifest list.
func Open(ctx context.Context, state *tableformat.State, view View) (*Tree, error) {
	metadata := state.Metadata
	version, err := resolveVersion(state, view)
	if err != nil {
		return nil, err
	}
	if property := metadata.Properties()[ViewProperty]; property != "" && !view.hasLayout() {
		defaultView, err := parseViewProperty(property)
		if err == nil {
			defaultView.Ref = cmp.Or(view.Ref, defaultView.Ref) // Time travel keeps the default layout.
			version, err = resolveVersion(state, defaultView)
			version.IsReadOnly = version.IsReadOnly || defaultView.GetRef() != view.GetRef()
		}
		if err != nil { // The table exists, so the error must not wrap errkind.NotFound.
			return nil, errkind.Unsupported.Errorf("cannot apply the table property %s=%s: %v", ViewProperty, property, err)
		}
	}
	return OpenAt(ctx, state, version)
}

// resolveVersion selects the head of the branch of state if view has no Ref.
func resolveVersion(state *tableformat.State, view View) (TreeVersion, error) {
	metadata := state.Metadata
	if view.HasSpec && metadata.PartitionSpecByID(view.Spec) == nil {
		return TreeVersion{}, errkind.NotFound.Errorf("the table has no partition spec %d", view.Spec)
	}
	version := TreeVersion{SchemaID: metadata.CurrentSchema().ID, SpecID: metadata.DefaultPartitionSpec(), View: view, IsReadOnly: view.Stored}
	snapshot := state.GetHeadSnapshot()
	if view.Ref == table.MainBranch {
		snapshot = metadata.CurrentSnapshot()
	} else if view.Ref != "" {
		var ref *table.SnapshotRef
		if snapshot, ref = state.GetBranch(table.MainBranch).FindSnapshot(view.Ref); snapshot == nil {
			return TreeVersion{}, errkind.NotFound.Errorf("the table has no branch, tag or snapshot %q", view.Ref)
		}
		// As in Spark, a branch has the current schema and spec, and anything else is time travel.
		if ref == nil || ref.SnapshotRefType != table.BranchRef {
			if version.SpecID, version.IsReadOnly = noSpec, true; snapshot.SchemaID != nil {
				version.SchemaID = *snapshot.SchemaID
			}
		}
	}
	if snapshot != nil {
		version.HasSnapshot, version.SnapshotID = true, snapshot.SnapshotID
	}
	return version, nil
}

// OpenAt returns the tree of version, or errkind.NotFound if its snapshot has expired.
func OpenAt(ctx context.Context, state *tableformat.State, version TreeVersion) (*Tree, error) {
	metadata := state.Metadata
	var snapshot *table.Snapshot
	if version.HasSnapshot {
		if snapshot = metadata.SnapshotByID(version.SnapshotID); snapshot == nil {
			return nil, errkind.NotFound.Errorf("snapshot %d has expired", version.SnapshotID)
		}
	}
	schema, err := findSchema(metadata, version.SchemaID)
	if err != nil {
		return nil, err
	}
	files, err := state.Manifests.LoadLiveFiles(ctx, snapshot)
	if err != nil {
		return nil, err
	}
	keys, err := newPartitionKeyIndex(state, schema, version, files.ListSpecIDs())
	if err != nil {
		return nil, err
	}
	return &Tree{
		state: state, version: version, schema: schema, files: files, keys: keys,
		canUseStoredNames: schema.ID == 0 && metadata.Properties()[table.DefaultNameMappingKey] == "",
		listings:          cache.NewLRU[string](listingCacheBytes, (*listing).estimateSize),
		getOldestTime:     sync.OnceValue(func() time.Time { return findOldestTime(metadata) }),
	}, nil
}

func findSchema(metadata table.Metadata, id int) (*iceberg.Schema, error) {
	if current := metadata.CurrentSchema(); current.ID == id {
		return current, nil
	}
	for _, schema := range metadata.Schemas() {
		if schema.ID == id {
			return schema, nil
		}
	}
	return nil, errkind.Unsupported.Errorf("schema %d is no longer in the table's metadata", id)
}

func findOldestTime(metadata table.Metadata) time.Time {
	oldest := metadata.LastUpdatedMillis()
	for _, snapshot := range metadata.Snapshots() {
		oldest = min(oldest, snapshot.TimestampMs)
	}
	return time.UnixMilli(oldest)
}

// getSnapshotTime returns the time of a snapshot or, if it has expired, of the oldest remaining one.
func (t *Tree) getSnapshotTime(snapshotID int64) time.Time {
	if snapshot := t.state.Metadata.SnapshotByID(snapshotID); snapshot != nil {
		return time.UnixMilli(snapshot.TimestampMs)
	}
	return t.getOldestTime()
}

// Keys returns the partition key of each directory level.
func (t *Tree) Keys() []partition.Field { return slices.Clip(t.keys.listed) }

// Schema returns the columns that the tree shows.
func (t *Tree) Schema() *iceberg.Schema { return t.schema }

// IsWritable reports whether the view accepts inserts.
func (t *Tree) IsWritable() bool { return !t.version.IsReadOnly }

// Version returns the argument with which OpenAt reopens t.
func (t *Tree) Version() TreeVersion { return t.version }
