package reliability

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"
	"github.com/apache/iceberg-go/table/dv"

	"icefs/test/must"
)

// storedRow is a row of a live data file.
type storedRow struct {
	values                   row
	file                     iceberg.DataFile
	sequenceNumber, position int64
	// isPositionDeleted covers deletion vectors too.
	isPositionDeleted, isEqualityDeleted bool
}

func (r storedRow) isDeleted() bool { return r.isPositionDeleted || r.isEqualityDeleted }

// scanRows reads every row of the current snapshot's data files by the specification's rules,
// with no pruning. The order does not depend on file names, which are random.
func (e *engineTable) scanRows() (rows []storedRow) {
	for _, entry := range e.listEntries(iceberg.EntryContentData) {
		for position, values := range e.readRows(entry.DataFile()) {
			rows = append(rows, storedRow{values: values, file: entry.DataFile(), sequenceNumber: entry.SequenceNum(), position: int64(position)})
		}
	}
	for _, entry := range e.listEntries(iceberg.EntryContentPosDeletes) {
		deletedPositions := e.readDeletedPositions(entry.DataFile())
		for i, r := range rows {
			if r.sequenceNumber <= entry.SequenceNum() && slices.Contains(deletedPositions[r.file.FilePath()], r.position) &&
				getPartition(r.file).equals(getPartition(entry.DataFile())) {
				rows[i].isPositionDeleted = true
			}
		}
	}
	for _, entry := range e.listEntries(iceberg.EntryContentEqDeletes) {
		file := entry.DataFile()
		keys := e.readRows(file)
		for i, r := range rows {
			if r.sequenceNumber < entry.SequenceNum() && e.isInScope(r, getPartition(file)) && matchesAnyKey(r.values, keys, file.EqualityFieldIDs()) {
				rows[i].isEqualityDeleted = true
			}
		}
	}
	slices.SortFunc(rows, func(a, b storedRow) int {
		return cmp.Or(cmp.Compare(fmt.Sprint(a.values), fmt.Sprint(b.values)), cmp.Compare(a.sequenceNumber, b.sequenceNumber))
	})
	return rows
}

// equals compares text, since a value's Go type depends on the schema that its manifest was written with.
func (p filePartition) equals(other filePartition) bool {
	for id, value := range p.values {
		if (value == nil) != (other.values[id] == nil) || fmt.Sprint(value) != fmt.Sprint(other.values[id]) {
			return false
		}
	}
	return p.specID == other.specID
}

// isInScope reports whether an equality delete file of partition can apply to r.
func (e *engineTable) isInScope(r storedRow, partition filePartition) bool {
	return e.getSpec(partition.specID).IsUnpartitioned() || getPartition(r.file).equals(partition)
}

// matchesAnyKey compares the columns with these ids. Null equals null.
func matchesAnyKey(r row, keys []row, ids []int) bool {
	return slices.ContainsFunc(keys, func(key row) bool {
		return !slices.ContainsFunc(ids, func(id int) bool {
			value, isSet := r[id]
			keyValue, isKeySet := key[id]
			return isSet != isKeySet || value != keyValue
		})
	})
}

func (e *engineTable) readDeletedPositions(file iceberg.DataFile) map[string][]int64 {
	positions := map[string][]int64{}
	if file.FileFormat() == iceberg.PuffinFile {
		path := *file.ReferencedDataFile()
		for position := range must.Get(dv.ReadDV(icebergio.LocalFS{}, file)).Positions() {
			positions[path] = append(positions[path], int64(position))
		}
		return positions
	}
	for _, r := range e.readRows(file) {
		positions[r[filePathFieldID]] = append(positions[r[filePathFieldID]], must.Get(strconv.ParseInt(r[positionFieldID], 10, 64)))
	}
	return positions
}

// readRows resolves a column without a field id by its identity partition value, else by the name mapping.
func (e *engineTable) readRows(file iceberg.DataFile) (rows []row) {
	decoded := must.Get(decodeParquet(must.Get(os.ReadFile(file.FilePath()))))
	ids := map[string]int{}
	isImported := decoded.fieldIDs[0] == 0
	if isImported {
		var mapping iceberg.NameMapping
		must.Do(json.Unmarshal([]byte(e.Properties[table.DefaultNameMappingKey]), &mapping))
		for _, field := range mapping {
			for _, name := range field.Names {
				ids[name] = field.ID()
			}
		}
	} else {
		for i, name := range decoded.columns {
			ids[name] = decoded.fieldIDs[i]
		}
	}
	for _, record := range decoded.records {
		r := row{}
		for name, value := range record {
			if id, isMapped := ids[name]; isMapped {
				r[id] = value
			}
		}
		for _, field := range e.getSpec(int(file.SpecID())).Fields() {
			if isImported && field.Transform.Equals(iceberg.IdentityTransform{}) {
				delete(r, field.SourceID())
				if value := file.Partition()[field.FieldID]; value != nil {
					r[field.SourceID()] = fmt.Sprint(value)
				}
			}
		}
		rows = append(rows, r)
	}
	return rows
}
