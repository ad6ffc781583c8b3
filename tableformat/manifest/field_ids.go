package manifest

import (
	"fmt"

	"icefs/tableformat/format/avro"
)

// The field ids of a manifest entry, from the Iceberg specification.
const (
	idStatus       = 0
	idSnapshotID   = 1
	idDataFile     = 2
	idDataSequence = 3
	idFileSequence = 4

	idPath               = 100
	idFormat             = 101
	idPartition          = 102
	idRecordCount        = 103
	idFileSize           = 104
	idBlockSize          = 105
	idColumnSizes        = 108
	idValueCounts        = 109
	idNullCounts         = 110
	idLowerBounds        = 125
	idUpperBounds        = 128
	idKeyMetadata        = 131
	idSplitOffsets       = 132
	idContent            = 134
	idEqualityIDs        = 135
	idNaNCounts          = 137
	idSortOrderID        = 140
	idFirstRowID         = 142
	idReferencedDataFile = 143
	idContentOffset      = 144
	idContentSize        = 145
)

// The field ids of a manifest list entry.
const (
	idManifestPath        = 500
	idManifestLength      = 501
	idSpecID              = 502
	idAddedSnapshot       = 503
	idAddedFiles          = 504
	idExistingFiles       = 505
	idDeletedFiles        = 506
	idSummaries           = 507
	idContainsNull        = 509
	idSummaryLower        = 510
	idSummaryUpper        = 511
	idAddedRows           = 512
	idExistingRows        = 513
	idDeletedRows         = 514
	idSequence            = 515
	idMinSequence         = 516
	idManifestContent     = 517
	idContainsNaN         = 518
	idManifestKeyMetadata = 519
	idManifestFirstRowID  = 520
)

// requireFields fails if record lacks one of ids.
func requireFields(record *avro.Type, ids ...int) error {
	for _, id := range ids {
		if record.FindField(id) == nil {
			return fmt.Errorf("the Avro schema lacks the field with id %d", id)
		}
	}
	return nil
}
