package parquet

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
	flatbuffers "github.com/google/flatbuffers/go"

	"icefs/tableformat/base/errkind"
)

// rejectEncodedIntegers sets the ReadError of each integer column that stores another type, such as a duration, whose
// unit only the footer's Arrow or pandas metadata gives. Damaged metadata is ignored.
func (r *Reader) rejectEncodedIntegers() {
	for _, entry := range r.meta.KeyValueMetadata {
		switch entry.Key {
		case "ARROW:schema":
			_ = checkArrowSchema(entry.Value, r.fields)
		case "pandas":
			checkPandasColumns(entry.Value, r.fields)
		}
	}
}

func isBareInteger(f *Field) bool {
	return f.Type.Equals(iceberg.Int32Type{}) || f.Type.Equals(iceberg.Int64Type{})
}

func rejectField(f *Field, typeName, remedy string) {
	f.ReadError = errkind.Unsupported.Errorf("the file stores the %s as a bare integer; %s", typeName, remedy)
}

const (
	durationRemedy = "Iceberg has no durations, so convert it to a number, as with .dt.total_seconds()"
	periodRemedy   = "Iceberg has no periods, so convert it with .dt.to_timestamp() or .astype(str)"
)

func checkPandasColumns(encoded string, fields []Field) {
	var metadata struct {
		Columns []struct {
			FieldName string `json:"field_name"`
			NumpyType string `json:"numpy_type"`
		}
	}
	_ = json.Unmarshal([]byte(encoded), &metadata)
	typesByName := map[string]string{}
	for _, column := range metadata.Columns {
		typesByName[column.FieldName] = column.NumpyType
	}
	for i := range fields {
		f := &fields[i]
		switch name := typesByName[f.Name]; {
		case strings.HasPrefix(name, "period[") && isBareInteger(f):
			rejectField(f, fmt.Sprintf("pandas type %.40q", name), periodRemedy)
		// fastparquet annotates a timedelta as a time of day.
		case strings.HasPrefix(name, "timedelta64") && (isBareInteger(f) || f.Type.Equals(iceberg.TimeType{})):
			rejectField(f, fmt.Sprintf("pandas type %.40q", name), durationRemedy)
		}
	}
}

// The indexes of fields, and the members of the union Type, in Arrow's Message.fbs and Schema.fbs.
const (
	arrowMessageHeader = 2
	arrowSchemaFields  = 1
	arrowFieldName     = 0
	arrowFieldTypeID   = 2
	arrowFieldChildren = 5
	arrowFieldMetadata = 6
	arrowKey           = 0
	arrowValue         = 1

	arrowDate, arrowTime, arrowTimestamp, arrowInterval, arrowMap, arrowDuration = 8, 9, 10, 11, 17, 18
)

// arrowTable is a FlatBuffers table. Its methods panic on an invalid offset. arrow-go's decoder is not used, because it
// allocates and recurses as far as a damaged schema tells it to. Here the Parquet schema bounds the traversal.
type arrowTable struct{ flatbuffers.Table }

func (t arrowTable) getOffset(fieldIndex int) flatbuffers.UOffsetT {
	return flatbuffers.UOffsetT(t.Offset(flatbuffers.VOffsetT(4 + 2*fieldIndex)))
}

func (t arrowTable) getTableAt(position flatbuffers.UOffsetT) arrowTable {
	return arrowTable{flatbuffers.Table{Bytes: t.Bytes, Pos: t.Indirect(position)}}
}

func (t arrowTable) getString(fieldIndex int) string {
	if offset := t.getOffset(fieldIndex); offset != 0 {
		return t.String(t.Pos + offset)
	}
	return ""
}

// listTables returns the first maxCount tables of a vector.
func (t arrowTable) listTables(fieldIndex, maxCount int) (tables []arrowTable) {
	if offset := t.getOffset(fieldIndex); offset != 0 {
		for i := range min(t.VectorLen(offset), maxCount) {
			tables = append(tables, t.getTableAt(t.Vector(offset)+flatbuffers.UOffsetT(4*i)))
		}
	}
	return tables
}

func checkArrowSchema(encoded string, fields []Field) (err error) {
	defer errkind.Recover(&err)
	data, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return err
	}
	// An optional continuation marker and a length precede the message.
	message := arrowTable{flatbuffers.Table{Bytes: bytes.TrimPrefix(data, []byte("\xff\xff\xff\xff"))[4:]}}.getTableAt(0)
	schema := message.getTableAt(message.Pos + message.getOffset(arrowMessageHeader))
	checkArrowFields(schema.listTables(arrowSchemaFields, len(fields)), fields, true)
	return nil
}

// checkArrowFields pairs the fields by position. Only those of a struct must also have equal names.
func checkArrowFields(arrowFields []arrowTable, fields []Field, isStruct bool) {
	for i, arrowField := range arrowFields {
		f := &fields[i]
		if isStruct && arrowField.getString(arrowFieldName) != f.Name {
			continue
		}
		typeID := arrowField.GetByteSlot(4+2*arrowFieldTypeID, 0)
		if isBareInteger(f) && f.ReadError == nil {
			checkArrowInteger(arrowField, typeID, f)
		}
		if entries := arrowField.listTables(arrowFieldChildren, 1); typeID == arrowMap && len(entries) == 1 {
			arrowField = entries[0]
		}
		checkArrowFields(arrowField.listTables(arrowFieldChildren, len(f.Children)), f.Children, f.Type.Type() == "struct")
	}
}

// plainExtensions are the extension types whose integers mean what they say.
var plainExtensions = []string{"", "arrow.bool8", "arrow.r.vctrs"}

func checkArrowInteger(arrowField arrowTable, typeID byte, f *Field) {
	const maxMetadataCount = 64
	var extension string
	for _, entry := range arrowField.listTables(arrowFieldMetadata, maxMetadataCount) {
		if entry.getString(arrowKey) == "ARROW:extension:name" {
			extension = entry.getString(arrowValue)
		}
	}
	timeName := map[byte]string{arrowDate: "date64", arrowTime: "time", arrowTimestamp: "timestamp"}[typeID]
	switch {
	case typeID == arrowDuration:
		rejectField(f, "Arrow type duration", durationRemedy)
	case typeID == arrowInterval:
		rejectField(f, "Arrow type interval", "Iceberg has no intervals, so convert it to a number")
	case timeName != "":
		rejectField(f, "Arrow type "+timeName, "cast it to date32, or to a unit of milliseconds or less")
	case extension == "pandas.period":
		rejectField(f, "Arrow extension type pandas.period", periodRemedy)
	case !slices.Contains(plainExtensions, extension):
		rejectField(f, fmt.Sprintf("Arrow extension type %.40q", extension), "cast it to a standard type")
	}
}
