package parquet

import (
	"bytes"
	"reflect"
	"testing"

	"icefs/tableformat/batch"
	"icefs/tableformat/batch/batchtest"
)

func TestEncodingInParallelGivesTheSameRowGroup(t *testing.T) {
	for seed := range 100 {
		s := batchtest.NewGenerator(seed)
		schema := s.GenerateSchema(3)
		encoder, err := NewEncoder(schema, Options{PageBytes: batchtest.Pick(s, 0, 300)})
		if err != nil {
			t.Fatal(err)
		}
		b := s.GenerateBatch(schema, batchtest.Pick(s, 1, 9, 700))
		var expected, actual RowGroup
		if err := encoder.EncodeColumns(&expected, b.Len, func(i int) *batch.Vector { return b.Columns[i] }); err != nil {
			t.Fatal(err)
		}
		if err := encoder.EncodeInParallel(&actual, b, 3); err != nil {
			t.Fatal(err)
		}
		if !bytes.Equal(actual.Data, expected.Data) || !reflect.DeepEqual(actual.BuildMetadata(4), expected.BuildMetadata(4)) {
			t.Errorf("seed %d: the row groups differ", seed)
		}
	}
}
