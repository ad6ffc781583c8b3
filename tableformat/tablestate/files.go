package tablestate

import (
	"context"
	"slices"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/datafile"
	"icefs/tableformat/manifest"
	"icefs/tableformat/partition"
)

// FileID identifies a file within a table. A path is not enough: deletion vectors
// share theirs, and a data file may have been added twice.
type FileID struct {
	path               string
	offset, snapshotID int64
}

func GetFileID(f *datafile.File) FileID { return FileID{f.Path, f.ContentOffset, f.SnapshotID} }

func CollectFileIDs(files []*datafile.File) map[FileID]bool {
	ids := make(map[FileID]bool, len(files))
	for _, file := range files {
		ids[GetFileID(file)] = true
	}
	return ids
}

// maxPartitionFilters is the number of filters above which one wider scan is cheaper than a scan for each.
const maxPartitionFilters = 32

// PartitionFilters selects the partitions that match any of its filters. A nil filter matches all.
type PartitionFilters []partition.Filter

// NewPartitionFilters returns filters or, if there are too many, the terms that all of them have.
func NewPartitionFilters(filters []partition.Filter) PartitionFilters {
	if len(filters) <= maxPartitionFilters {
		return filters
	}
	common := slices.Clone(filters[0])
	for _, filter := range filters[1:] {
		common = slices.DeleteFunc(common, func(term partition.Term) bool {
			return !slices.ContainsFunc(filter, func(other partition.Term) bool {
				return other.Value == term.Value && other.Field.IsEquivalent(term.Field)
			})
		})
	}
	return PartitionFilters{common}
}

// BuildPartitionFilter returns the filter for the partition of file, which was written with spec.
func BuildPartitionFilter(spec partition.Spec, file *datafile.File) (filter partition.Filter) {
	for i, field := range spec.Fields {
		if field.Source != nil && !field.IsVoid() {
			filter = append(filter, partition.Term{Field: field, Value: file.Partition[i]})
		}
	}
	return filter
}

// BuildPartitionFilters returns filters that match at least the partitions of files.
func (s *State) BuildPartitionFilters(files []*datafile.File) (PartitionFilters, error) {
	var filters []partition.Filter
	for _, file := range SamplePartitions(files) {
		spec, err := s.Manifests.GetSpec(file.SpecID)
		if err != nil {
			return nil, err
		}
		filters = append(filters, BuildPartitionFilter(spec, file))
	}
	return NewPartitionFilters(filters), nil
}

// SamplePartitions returns the first file of each partition.
func SamplePartitions(files []*datafile.File) (samples []*datafile.File) {
	type partitionID struct {
		specID int
		key    string
	}
	isSeen := map[partitionID]bool{}
	for _, file := range files {
		if id := (partitionID{file.SpecID, partition.EncodeKey(file.Partition)}); !isSeen[id] {
			isSeen[id], samples = true, append(samples, file)
		}
	}
	return samples
}

// ForEachTask visits, once each, the live data files that may have rows that match filters.
func (s *State) ForEachTask(ctx context.Context, filters PartitionFilters, visit func(datafile.Task) error) error {
	if err := s.CheckBranch(); err != nil {
		return err
	}
	files, err := s.Manifests.LoadLiveFiles(ctx, s.GetHeadSnapshot())
	if err != nil {
		return err
	}
	isSeen := map[FileID]bool{}
	for _, filter := range filters {
		err := files.ForEachTask(ctx, filter, func(task datafile.Task) error {
			if id := GetFileID(task.File); len(filters) > 1 {
				if isSeen[id] {
					return nil
				}
				isSeen[id] = true
			}
			return visit(task)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// FindLiveTasks returns those of the data files that are live in s, with their delete files in s.
func (s *State) FindLiveTasks(ctx context.Context, files []*datafile.File) (map[FileID]datafile.Task, error) {
	filters, err := s.BuildPartitionFilters(files)
	if err != nil {
		return nil, err
	}
	isRequested, live := CollectFileIDs(files), map[FileID]datafile.Task{}
	return live, s.ForEachTask(ctx, filters, func(task datafile.Task) error {
		if id := GetFileID(task.File); isRequested[id] {
			live[id] = task
		}
		return nil
	})
}

// ForEachLiveFile visits every live data and delete file, even a delete file that applies to nothing.
func (s *State) ForEachLiveFile(ctx context.Context, visit func(*datafile.File) error) error {
	if err := s.CheckBranch(); err != nil {
		return err
	}
	manifests, err := s.Manifests.ReadList(ctx, s.GetHeadSnapshot())
	if err != nil {
		return err
	}
	for _, m := range manifests {
		entries, err := s.ReadLiveEntries(ctx, m)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if err := visit(entry.File); err != nil {
				return err
			}
		}
	}
	return nil
}

// ReadLiveEntries returns the live entries of m with the status EXISTING, as a later snapshot records them.
func (s *State) ReadLiveEntries(ctx context.Context, m manifest.Manifest) ([]manifest.Entry, error) {
	entries, err := s.Manifests.ReadEntries(ctx, m)
	live := make([]manifest.Entry, 0, len(entries))
	for _, entry := range entries {
		if entry.Status != iceberg.EntryStatusDELETED {
			live = append(live, manifest.Entry{Status: iceberg.EntryStatusEXISTING, File: entry.File})
		}
	}
	return live, err
}
