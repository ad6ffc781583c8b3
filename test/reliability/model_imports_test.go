package reliability

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/test/must"
)

// addToNameMapping adds c to the name mapping, if there is one. A name that is already mapped keeps its column.
func (m *model) addToNameMapping(c column) {
	if _, isMapped := m.mappedColumns[c.name]; m.mappedColumns != nil && !isMapped {
		m.mappedColumns[c.name] = c
	}
}

// pickImportedColumns returns some mapped columns, dropped ones included, each under one of its past or present names.
func (m *model) pickImportedColumns() (columns []column) {
	names := slices.Sorted(maps.Keys(m.mappedColumns))
	m.random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	for _, name := range names {
		c := m.mappedColumns[name]
		if _, isChosen := (tableState{columns: columns}).findColumn(c.id); isChosen {
			continue
		}
		if current, exists := m.findColumn(c.id); exists && m.random.IntN(2) == 0 {
			c.typeName = current.typeName
		}
		if c.id == idFieldID || slices.Contains(m.spec, partitionKey{identity, c.id}) || m.random.IntN(8) > 0 {
			columns = append(columns, c)
		}
	}
	return columns
}

// addIdentityField does nothing if the spec has an identity field.
func (m *model) addIdentityField() {
	for !slices.ContainsFunc(m.spec, func(k partitionKey) bool { return k.transform == identity }) {
		// Iceberg may refuse the name of every column, so the schema changes too.
		if c := pickRandom(m.random, m.columns[1:]); c.typeName != "timestamp" && m.random.IntN(4) > 0 {
			m.changeSpec(partitionKey{identity, c.id})
		} else {
			m.evolveSchema()
		}
		m.recordCurrentSnapshot()
	}
}

// importFile adds a file as add_files does: it has no field ids, is outside the table, and has the same base name as other
// imported files. If hasPartitionColumns is set, it has the identity partition columns, with unrelated values.
func (m *model) importFile(hasPartitionColumns bool) {
	e, _ := m.scanWithEngine()
	if m.mappedColumns == nil {
		m.mappedColumns = map[string]column{}
		var mapping iceberg.NameMapping
		for _, c := range m.columns {
			m.addToNameMapping(c)
			mapping = append(mapping, iceberg.MappedField{FieldID: &c.id, Names: []string{c.name}})
		}
		e.Properties[table.DefaultNameMappingKey] = string(must.Get(json.Marshal(mapping)))
	}
	isIdentitySource := func(c column) bool { return slices.Contains(m.spec, partitionKey{identity, c.id}) }
	columns := slices.DeleteFunc(m.pickImportedColumns(), func(c column) bool { return !hasPartitionColumns && isIdentitySource(c) })
	partitionValues := m.newRows()[0]
	var fileRows, tableRows []row
	for _, fileRow := range m.newRowsFor(columns) {
		tableRow := row{}
		for _, c := range m.columns {
			_, isInFile := tableState{columns: columns}.findColumn(c.id)
			switch {
			case isIdentitySource(c):
				copyValue(tableRow, partitionValues, c.id)
				continue
			case isInFile && c.id != idFieldID && slices.ContainsFunc(m.spec, func(k partitionKey) bool { return k.columnID == c.id }):
				copyValue(fileRow, partitionValues, c.id)
			}
			copyValue(tableRow, fileRow, c.id)
		}
		// Under a bucket of id, only some of the rows belong in one file.
		if len(tableRows) == 0 || m.formatPartitionPath(m.spec, tableRow) == m.formatPartitionPath(m.spec, tableRows[0]) {
			fileRows, tableRows = append(fileRows, fileRow), append(tableRows, tableRow)
		}
	}
	file := engineFile{
		content: iceberg.EntryContentData, partition: e.computePartition(e.SpecID, tableRows[0], m.columns), columns: columns, rows: fileRows,
		importPath: filepath.Join(must.Get(os.MkdirTemp(m.importDirectory, "")), "part-00000.parquet"), hasMetrics: m.random.IntN(3) > 0,
	}
	m.logOperation("engine: import %q into %v, with metrics: %t", formatCSV(columns, fileRows), file.partition, file.hasMetrics)
	m.rows = append(m.rows, tableRows...)
	m.commitWithEngine(e, engineChange{operation: table.OpAppend, added: []iceberg.DataFile{e.writeFile(file)}})
}
