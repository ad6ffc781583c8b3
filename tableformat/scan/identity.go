package scan

import (
	"context"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/format/parquet"
)

// dropRedundantIdentities removes each identity partition value that the file's own column has
// in every row, which holds for all files that were not imported. Such a file can be served
// as stored. Call it before bindColumns.
func (s *sourceFile) dropRedundantIdentities(ctx context.Context, outputFields []iceberg.NestedField) error {
	for id, value := range s.identityValues {
		expected, isInOutput := findLeaf(outputFields, id)
		stored, isStored := parquet.FindField(s.fields, id)
		if !isInOutput || !isStored || stored.ReadError != nil || !s.hasExactType(boundColumn{tableField: expected, fileField: &stored}) {
			continue
		}
		isRedundant, err := s.parquet.IsConstant(ctx, stored, value)
		if err != nil {
			return err
		}
		if isRedundant {
			delete(s.identityValues, id)
		}
	}
	return nil
}
