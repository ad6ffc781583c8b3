package manifest

import (
	"context"
	"slices"
	"sort"

	"icefs/tableformat/batch"
	"icefs/tableformat/datafile"
	"icefs/tableformat/partition"
)

// PartitionFiles is the live data files of one partition, in all manifests.
type PartitionFiles struct {
	Spec   *partition.Spec
	Values []batch.Value
	groups []groupRef
	// cumulativeFileCounts[i] counts the files of groups[:i+1].
	cumulativeFileCounts []int32
}

type groupRef struct{ manifestIndex, groupIndex int32 }

// FileCount counts the live data files.
func (g *PartitionFiles) FileCount() int {
	return int(g.cumulativeFileCounts[len(g.cumulativeFileCounts)-1])
}

// EstimateMemory returns the approximate size of g in bytes.
func (g *PartitionFiles) EstimateMemory() int64 {
	return int64(96 + 48*len(g.Values) + 12*cap(g.groups))
}

// partitionList caches the partitions of the last listed snapshot of a table. The next snapshot usually only appends manifests, so
// ListPartitions reuses the common prefix.
type partitionList struct {
	manifests  []*Manifest
	partitions []*PartitionFiles
}

func (g partitionList) estimateMemory() int64 {
	weight := 400 * int64(1+len(g.manifests))
	for _, group := range g.partitions {
		weight += group.EstimateMemory()
	}
	return weight
}

// ListPartitions returns the partitions whose values allow rows that satisfy filter. The order is deterministic, and the result is
// shared.
func (f *LiveFiles) ListPartitions(ctx context.Context, filter partition.Filter) ([]*PartitionFiles, error) {
	if len(filter) > 0 {
		return f.appendPartitions(ctx, nil, 0, filter)
	}
	previous, _ := f.reader.store.partitionLists.Get(f.reader.tableUUID)
	shared := 0
	for shared < min(len(previous.manifests), len(f.dataManifests)) &&
		f.reader.getManifestKey(previous.manifests[shared]) == f.reader.getManifestKey(f.dataManifests[shared]) {
		shared++
	}
	var groups []*PartitionFiles
	for _, g := range previous.partitions {
		if n := sort.Search(len(g.groups), func(i int) bool { return int(g.groups[i].manifestIndex) >= shared }); n > 0 {
			groups = append(groups, &PartitionFiles{f.reader.specs()[g.Spec.ID], g.Values, g.groups[:n:n], g.cumulativeFileCounts[:n:n]})
		}
	}
	groups, err := f.appendPartitions(ctx, groups, shared, nil)
	if err == nil {
		f.reader.store.partitionLists.Put(f.reader.tableUUID, partitionList{f.dataManifests, groups})
	}
	return slices.Clip(groups), err
}

// appendPartitions merges the groups of dataManifests[first:] into groups.
func (f *LiveFiles) appendPartitions(ctx context.Context, groups []*PartitionFiles, first int, filter partition.Filter) ([]*PartitionFiles, error) {
	positions, indexes, err := f.loadMatchingIndexes(ctx, first, filter)
	if err != nil {
		return nil, err
	}
	bySpec := map[int]map[string]*PartitionFiles{} // nil for a partition that does not match
	getSpecPartitions := func(id int) map[string]*PartitionFiles {
		if bySpec[id] == nil {
			bySpec[id] = map[string]*PartitionFiles{}
		}
		return bySpec[id]
	}
	for _, g := range groups {
		getSpecPartitions(g.Spec.ID)[partition.EncodeKey(g.Values)] = g
	}
	for n, index := range indexes {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		spec := f.reader.specs()[f.dataManifests[positions[n]].SpecID]
		byKey := getSpecPartitions(spec.ID)
		for i, end := index.findGroups(getKeyPrefix(*spec, filter)); i < end; i++ {
			stored := index.getGroup(i)
			if stored.liveCount == 0 {
				continue
			}
			g, seen := byKey[string(stored.key)]
			if !seen {
				values, err := parsePartitionKey(stored.key)
				if err != nil {
					return nil, err
				}
				if datafile.MatchPartition(*spec, values, filter) != datafile.MatchNone {
					g = &PartitionFiles{Spec: spec, Values: values}
					groups = append(groups, g)
				}
				byKey[string(stored.key)] = g
			}
			if g != nil {
				g.addGroup(groupRef{int32(positions[n]), int32(i)}, stored.liveCount)
			}
		}
	}
	return groups, nil
}

func (g *PartitionFiles) addGroup(p groupRef, files int) {
	if len(g.groups) > 0 {
		files += g.FileCount()
	}
	g.groups, g.cumulativeFileCounts = append(g.groups, p), append(g.cumulativeFileCounts, int32(files))
}
