package meta

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"icefs/tableformat"
	"icefs/tableformat/datafile"
	"icefs/tableformat/partition"
)

// partitionID identifies a partition by its spec and Spec.FormatDisplayPath.
type partitionID struct {
	specID int
	path   string
}

// forEachFile visits the live data files, and once each delete file that applies to any.
func forEachFile(ctx context.Context, state *tableformat.State, visit func(*datafile.File, partitionID)) error {
	metadata := state.Metadata
	files, err := state.Manifests.LoadLiveFiles(ctx, state.GetHeadSnapshot())
	if err != nil {
		return err
	}
	specs := map[int]partition.Spec{}
	for _, spec := range metadata.PartitionSpecs() {
		specs[spec.ID()] = partition.Bind(spec, metadata.CurrentSchema())
	}
	getPartitionID := func(f *datafile.File) partitionID {
		return partitionID{f.SpecID, specs[f.SpecID].FormatDisplayPath(f.Partition)}
	}
	type blob struct {
		path   string
		offset int64
	}
	seen := map[blob]bool{}
	return files.ForEachTask(ctx, nil, func(task datafile.Task) error {
		visit(task.File, getPartitionID(task.File))
		for _, f := range task.Deletes {
			if key := (blob{f.Path, f.ContentOffset}); !seen[key] {
				seen[key] = true
				visit(f, getPartitionID(f))
			}
		}
		return nil
	})
}

var contentNames = map[iceberg.ManifestEntryContent]string{
	iceberg.EntryContentData:       "data",
	iceberg.EntryContentPosDeletes: "position_deletes",
	iceberg.EntryContentEqDeletes:  "equality_deletes",
}

func renderFilesCSV(ctx context.Context, state *tableformat.State) ([]byte, error) {
	builder := newCSVBuilder("file_path", "content", "file_format", "spec_id", "partition", "record_count", "file_size_in_bytes",
		"snapshot_id", "sequence_number")
	err := forEachFile(ctx, state, func(f *datafile.File, id partitionID) {
		builder.addRow(f.Path, contentNames[f.Content], strings.ToLower(string(f.Format)), formatInt(id.specID), id.path,
			formatInt(f.RowCount), formatInt(f.Size), formatInt(f.SnapshotID), formatInt(f.DataSequence))
	})
	if err != nil {
		return nil, err
	}
	return builder.finish()
}

// renderPartitionsCSV writes the totals of each stored partition. record_count ignores delete files.
func renderPartitionsCSV(ctx context.Context, state *tableformat.State) ([]byte, error) {
	type totals struct{ rows, files, bytes, deletes, deleteFiles int64 }
	partitions := map[partitionID]totals{}
	err := forEachFile(ctx, state, func(f *datafile.File, id partitionID) {
		sum := partitions[id]
		if f.Content == iceberg.EntryContentData {
			sum.rows, sum.files, sum.bytes = sum.rows+f.RowCount, sum.files+1, sum.bytes+f.Size
		} else {
			sum.deletes, sum.deleteFiles = sum.deletes+f.RowCount, sum.deleteFiles+1
		}
		partitions[id] = sum
	})
	if err != nil {
		return nil, err
	}
	builder := newCSVBuilder("spec_id", "partition", "record_count", "file_count", "total_data_file_size_in_bytes",
		"delete_record_count", "delete_file_count")
	comparePartitions := func(a, b partitionID) int {
		return cmp.Or(cmp.Compare(a.specID, b.specID), cmp.Compare(a.path, b.path))
	}
	for _, id := range slices.SortedFunc(maps.Keys(partitions), comparePartitions) {
		sum := partitions[id]
		builder.addRow(formatInt(id.specID), id.path, formatInt(sum.rows), formatInt(sum.files), formatInt(sum.bytes),
			formatInt(sum.deletes), formatInt(sum.deleteFiles))
	}
	return builder.finish()
}
