package vfs_test

import (
	"errors"
	"testing"

	"icefs/fusefs/vfs"
	"icefs/tableformat/base/errkind"
	"icefs/tableformat/format/avro"
	"icefs/tableformat/format/orc/orctest"
	"icefs/test/must"
)

func TestInvisibleWriterMayUploadCompleteORCButNotAvro(t *testing.T) {
	d := newTableDriver(t)
	invisible := d.asCaller(0)
	const schema = `{"type":"record","name":"r","fields":[{"name":"id","type":"int"},{"name":"loc","type":"string"}]}`
	records := must.Get(avro.EncodeContainer(schema, nil, 1, func(dst []byte, _ int) []byte {
		return avro.AppendBytes(avro.AppendLong(dst, 1), "x")
	}))
	for _, name := range []string{"db/t/a.avro", "db/t/000000_0"} {
		file := invisible.mustOpen(name, truncateAccess)
		file.Writer.(vfs.Upload).RecordInvisibleProcess()
		d.assertKind(errors.Join(file.writeAt(string(records), 0), file.close()), errkind.NotPermitted)
	}

	content := string(orctest.File{RowCount: 1, Columns: []orctest.Column{
		orctest.NewIntegerColumn("id", orctest.Int, 2), orctest.NewStringColumn("loc", orctest.String, "x"),
	}}.Encode())
	file := invisible.mustOpen("db/t/b.orc", truncateAccess)
	file.Writer.(vfs.Upload).RecordInvisibleProcess()
	d.must(file.writeAt(content[:20], 0))
	d.assertKind(file.Finish(invisible.ctx), errkind.Invalid)
	d.must(errors.Join(file.writeAt(content[20:], 20), file.close()))
	d.assertRows("db/t", "2,x")
}
