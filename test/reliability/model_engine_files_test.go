package reliability

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"slices"
	"strconv"

	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table/dv"
	"github.com/parquet-go/parquet-go"

	"icefs/test/must"
)

// The reserved field ids of a position delete file.
const (
	filePathFieldID = 2147483546
	positionFieldID = 2147483545
)

// filePartition is a spec and a tuple, by partition field id.
type filePartition struct {
	specID int
	values map[int]any
}

func getPartition(file iceberg.DataFile) filePartition {
	return filePartition{int(file.SpecID()), file.Partition()}
}

func (e *engineTable) computePartition(specID int, r row, columns []column) filePartition {
	partition := filePartition{specID, map[int]any{}}
	for _, field := range e.getSpec(specID).Fields() {
		partition.values[field.FieldID] = nil
		c, exists := tableState{columns: columns}.findColumn(field.SourceID())
		if value, isSet := r[c.id]; exists && isSet {
			if result := field.Transform.Apply(iceberg.Optional[iceberg.Literal]{Valid: true, Val: parseLiteral(c.typeName, value)}); result.Valid {
				partition.values[field.FieldID] = result.Val.Any()
			}
		}
	}
	return partition
}

func parseLiteral(typeName, value string) iceberg.Literal {
	if typeName == "string" {
		return iceberg.StringLiteral(value)
	}
	number := must.Get(strconv.ParseInt(value, 10, 64))
	switch typeName {
	case "int":
		return iceberg.Int32Literal(number)
	case "timestamp":
		return iceberg.TimestampLiteral(number)
	}
	return iceberg.Int64Literal(number)
}

// engineFile is a data file or a delete file to be written as Parquet.
type engineFile struct {
	content   iceberg.ManifestEntryContent
	partition filePartition
	columns   []column
	rows      []row
	// importPath is set for an imported file, which is outside the table and has no field ids.
	importPath string
	hasMetrics bool
}

func (e *engineTable) writeFile(f engineFile) iceberg.DataFile {
	path, encoded := cmp.Or(f.importPath, e.newPath("data", ".parquet")), f.encodeParquet()
	must.Do(os.WriteFile(path, encoded, 0o644))
	builder := must.Get(iceberg.NewDataFileBuilder(*e.getSpec(f.partition.specID), f.content, path, iceberg.ParquetFile,
		f.partition.values, nil, nil, int64(len(f.rows)), int64(len(encoded))))
	if f.content == iceberg.EntryContentEqDeletes {
		var ids []int
		for _, c := range f.columns {
			ids = append(ids, c.id)
		}
		builder.EqualityFieldIDs(ids)
	}
	if f.hasMetrics {
		f.addMetrics(builder)
	}
	return builder.Build()
}

var parquetNodes = map[string]parquet.Node{
	"int": parquet.Int(32), "bigint": parquet.Int(64), "string": parquet.String(), "timestamp": parquet.Timestamp(parquet.Microsecond),
}

// encodeParquet orders the columns by name, not as the schema does, and writes row groups of two rows.
func (f engineFile) encodeParquet() []byte {
	group := parquet.Group{}
	for _, c := range f.columns {
		group[c.name] = parquetNodes[c.typeName]
		if f.content != iceberg.EntryContentPosDeletes {
			group[c.name] = parquet.Optional(group[c.name])
		}
		if f.importPath == "" {
			group[c.name] = parquet.FieldID(group[c.name], c.id)
		}
	}
	var encoded bytes.Buffer
	schema := parquet.NewSchema("table", group)
	writer := parquet.NewWriter(&encoded, schema, parquet.MaxRowsPerRowGroup(2))
	for _, r := range f.rows {
		values := make(parquet.Row, len(f.columns))
		for _, c := range f.columns {
			leaf, _ := schema.Lookup(c.name)
			value, definitionLevel := parquet.NullValue(), 0
			if text, isSet := r[c.id]; isSet {
				value, definitionLevel = parquet.ValueOf(parseLiteral(c.typeName, text).Any()), leaf.MaxDefinitionLevel
			}
			values[leaf.ColumnIndex] = value.Level(0, definitionLevel, leaf.ColumnIndex)
		}
		must.Get(writer.WriteRows([]parquet.Row{values}))
	}
	must.Do(writer.Close())
	return encoded.Bytes()
}

// addMetrics describes the values in the file, as add_files does even where a partition value overrides them.
func (f engineFile) addMetrics(builder *iceberg.DataFileBuilder) {
	valueCounts, nullCounts := map[int]int64{}, map[int]int64{}
	lowerBounds, upperBounds := map[int][]byte{}, map[int][]byte{}
	for _, c := range f.columns {
		var values []string
		for _, r := range f.rows {
			if value, isSet := r[c.id]; isSet {
				values = append(values, value)
			}
		}
		valueCounts[c.id], nullCounts[c.id] = int64(len(f.rows)), int64(len(f.rows)-len(values))
		if len(values) == 0 {
			continue
		}
		slices.SortFunc(values, func(a, b string) int {
			if c.typeName == "string" {
				return cmp.Compare(a, b)
			}
			return cmp.Compare(must.Get(strconv.ParseInt(a, 10, 64)), must.Get(strconv.ParseInt(b, 10, 64)))
		})
		lowerBounds[c.id] = must.Get(parseLiteral(c.typeName, values[0]).MarshalBinary())
		upperBounds[c.id] = must.Get(parseLiteral(c.typeName, values[len(values)-1]).MarshalBinary())
	}
	builder.ValueCounts(valueCounts).NullValueCounts(nullCounts).LowerBoundValues(lowerBounds).UpperBoundValues(upperBounds)
}

// writePositionDeletes writes one delete file for rows, which must be in one partition.
// With metrics, equal bounds of file_path make it file-scoped.
func (e *engineTable) writePositionDeletes(rows []storedRow, hasMetrics bool) iceberg.DataFile {
	f := engineFile{
		content: iceberg.EntryContentPosDeletes, partition: getPartition(rows[0].file), hasMetrics: hasMetrics,
		columns: []column{{filePathFieldID, "file_path", "string"}, {positionFieldID, "pos", "bigint"}},
	}
	for _, r := range slices.SortedFunc(slices.Values(rows), func(a, b storedRow) int {
		return cmp.Or(cmp.Compare(a.file.FilePath(), b.file.FilePath()), cmp.Compare(a.position, b.position))
	}) {
		f.rows = append(f.rows, row{filePathFieldID: r.file.FilePath(), positionFieldID: strconv.FormatInt(r.position, 10)})
	}
	return e.writeFile(f)
}

// writeDeletionVectors writes one Puffin file with a vector for each data file of rows.
func (e *engineTable) writeDeletionVectors(rows []storedRow) []iceberg.DataFile {
	writer := dv.NewDVWriter(icebergio.LocalFS{}, func(id int32) *iceberg.PartitionSpec { return e.getSpec(int(id)) })
	for _, r := range rows {
		must.Do(writer.AddPosition(r.file.FilePath(), r.position, r.file.SpecID(), r.file.Partition()))
	}
	return must.Get(writer.Flush(context.Background(), e.newPath("data", ".puffin")))
}
