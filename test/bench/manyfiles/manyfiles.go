// Package manyfiles generates tables with many data files for the listing benchmarks.
// It writes only metadata, since listing and scan planning read no data file.
package manyfiles

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"

	"icefs/tableformat/batch"
	"icefs/tableformat/catalog"
	"icefs/tableformat/catalog/hadoop"
	"icefs/tableformat/datafile"
	"icefs/tableformat/manifest"
	"icefs/tableformat/metadata"
	"icefs/tableformat/storage"
	_ "icefs/tableformat/storage/local"
)

// TableSize is the size of a table, whose directories are day=YYYY-MM-DD/region=rN.
type TableSize struct {
	FileCount, PartitionCount, FilesPerManifest int
	// IsScattered puts files of every partition in every manifest, as a streaming writer does. Otherwise manifests are in
	// partition order, as after a rewrite.
	IsScattered bool
}

const (
	regionCount = 10
	firstDay    = 18262 // 2020-01-01
	rowsPerFile = 100_000
)

var columns = []iceberg.NestedField{
	{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int64},
	{ID: 2, Name: "day", Type: iceberg.PrimitiveTypes.Date},
	{ID: 3, Name: "region", Type: iceberg.PrimitiveTypes.String},
	{ID: 4, Name: "ts", Type: iceberg.PrimitiveTypes.TimestampTz},
	{ID: 5, Name: "user", Type: iceberg.PrimitiveTypes.String},
	{ID: 6, Name: "quantity", Type: iceberg.PrimitiveTypes.Int32},
	{ID: 7, Name: "amount", Type: iceberg.PrimitiveTypes.Float64},
	{ID: 8, Name: "note", Type: iceberg.PrimitiveTypes.String},
}

// GenerateTable creates a table of one snapshot in the Hadoop catalog at the absolute
// path warehouse, and returns the location of its metadata file.
func GenerateTable(ctx context.Context, warehouse string, name catalog.Name, size TableSize) (string, error) {
	fileStore := storage.New(nil, nil)
	if err := fileStore.MkdirAll(ctx, storage.Join(warehouse, name[:len(name)-1]...)); err != nil {
		return "", err
	}
	hadoopCatalog := hadoop.New(fileStore, warehouse)
	version, err := hadoopCatalog.Create(ctx, name, metadata.TableDefinition{
		Schema: iceberg.NewSchema(0, columns...),
		Spec: iceberg.NewPartitionSpec(
			iceberg.PartitionField{SourceIDs: []int{2}, FieldID: 1000, Name: "day", Transform: iceberg.IdentityTransform{}},
			iceberg.PartitionField{SourceIDs: []int{3}, FieldID: 1001, Name: "region", Transform: iceberg.IdentityTransform{}}),
	})
	if err != nil {
		return "", err
	}
	snapshot, err := writeSnapshot(ctx, version, size)
	if err != nil {
		return "", err
	}
	version, err = hadoopCatalog.Commit(ctx, name, version, nil, []table.Update{
		table.NewAddSnapshotUpdate(snapshot),
		table.NewSetSnapshotRefUpdate(table.MainBranch, snapshot.SnapshotID, table.BranchRef, 0, 0, 0),
	})
	if err != nil {
		return "", err
	}
	return version.Location, nil
}

func writeSnapshot(ctx context.Context, version *metadata.Version, size TableSize) (*table.Snapshot, error) {
	location, commitID := version.Metadata.Location(), uuid.NewString()
	writer := manifest.NewStore(nil).NewReader(version.Storage, version.Metadata)
	fileCount, rowCount := strconv.Itoa(size.FileCount), strconv.Itoa(size.FileCount*rowsPerFile)
	snapshot := &table.Snapshot{
		SnapshotID: rand.Int64(), SequenceNumber: 1, SchemaID: new(0),
		ManifestList: location + "/metadata/snap-" + commitID + ".avro",
		Summary: &table.Summary{Operation: table.OpAppend, Properties: iceberg.Properties{
			"added-data-files": fileCount, "total-data-files": fileCount, "added-records": rowCount, "total-records": rowCount,
		}},
	}
	random := rand.New(rand.NewPCG(1, 1))
	var manifests []manifest.Manifest
	for firstFileIndex := 0; firstFileIndex < size.FileCount; firstFileIndex += size.FilesPerManifest {
		entries := make([]manifest.Entry, min(size.FilesPerManifest, size.FileCount-firstFileIndex))
		for i := range entries {
			partition := (firstFileIndex + i) * size.PartitionCount / size.FileCount
			if size.IsScattered {
				partition = (firstFileIndex + i) % size.PartitionCount
			}
			entries[i] = manifest.Entry{Status: iceberg.EntryStatusADDED, File: generateDataFile(random, location, partition)}
		}
		path := fmt.Sprintf("%s/metadata/%s-m%d.avro", location, commitID, len(manifests))
		m, err := writer.WriteManifest(ctx, path, snapshot.SnapshotID, 0, iceberg.ManifestContentData, entries)
		if err != nil {
			return nil, err
		}
		manifests = append(manifests, m)
	}
	snapshot.TimestampMs = time.Now().UnixMilli()
	_, err := writer.WriteList(ctx, snapshot, manifests)
	return snapshot, err
}

func generateDataFile(random *rand.Rand, location string, partition int) *datafile.File {
	day, region := int64(firstDay+partition/regionCount), "r"+strconv.Itoa(partition%regionCount)
	id, midnightMicros := random.Int64N(1e12), day*86400e6
	generateString := func(prefix string) batch.Value { return batch.Bytes(prefix + strconv.Itoa(random.IntN(1e7))) }
	bounds := [][2]batch.Value{
		{batch.Int(id), batch.Int(id + rowsPerFile)},
		{batch.Int(day), batch.Int(day)},
		{batch.Bytes(region), batch.Bytes(region)},
		{batch.Int(midnightMicros + random.Int64N(1e9)), batch.Int(midnightMicros + 86400e6 - 1 - random.Int64N(1e9))},
		{generateString("user0"), generateString("user9")},
		{batch.Int(1), batch.Int(1 + random.Int64N(100))},
		{batch.Float(random.Float64()), batch.Float(1 + 1000*random.Float64())},
		{generateString("a note "), generateString("the note ")},
	}
	f := &datafile.File{
		Path: fmt.Sprintf("%s/data/day=%s/region=%s/00000-0-%s-00001.parquet",
			location, time.Unix(day*86400, 0).UTC().Format(time.DateOnly), region, uuid.NewString()),
		Format: iceberg.ParquetFile, Partition: []batch.Value{batch.Int(day), batch.Bytes(region)},
		RowCount: rowsPerFile, SplitOffsets: []int64{4},
	}
	for i, column := range columns {
		stats := datafile.ColumnStats{
			ID: column.ID, Size: 1 + random.Int64N(1e6), ValueCount: rowsPerFile, NaNCount: -1,
			Lower: batch.EncodeBound(column.Type, bounds[i][0]), Upper: batch.EncodeBound(column.Type, bounds[i][1]),
		}
		f.Stats, f.Size = f.Stats.Append(&stats), f.Size+stats.Size
	}
	return f
}
