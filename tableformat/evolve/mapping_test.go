package evolve

import (
	"fmt"
	"testing"

	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"
)

func TestRenameMapsAColumnThatWasAddedUnderAMappedName(t *testing.T) {
	m := newTable(t, 2)
	m.commit(SetProperty{table.DefaultNameMappingKey, `[{"field-id":1,"names":["id","old"]}]`})
	m.commit(AddColumn{Field: newColumn("old", types.Int32)})
	m.commit(RenameColumn{Column: parsePath("old"), To: "free"})
	renamed, _ := m.CurrentSchema().FindFieldByName("free")
	require.JSONEq(t, fmt.Sprintf(`[{"field-id":1,"names":["id","old"]},{"field-id":%d,"names":["free"]}]`, renamed.ID),
		m.Properties()[table.DefaultNameMappingKey])
}
