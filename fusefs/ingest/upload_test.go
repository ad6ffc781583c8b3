package ingest

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/test/must"
)

var truncateFlags = OpenFlags{Write: true, Truncate: true}

func (f *fixture) write(u *Upload, content string, offset int64) error {
	return u.WriteAt(f.ctx, []byte(content), offset)
}

func TestTextUploadStreamsAndCommitsOnce(t *testing.T) {
	f := newFixture(t)
	u := f.startUpload("a.csv", truncateFlags)
	assert.Equal(t, stateEmpty, u.getState())
	assert.False(t, u.NeedsFinish())

	require.NoError(t, f.write(u, formatCSV("1,x"), 0))
	assert.Equal(t, stateStreaming, u.getState())
	assert.True(t, u.NeedsFinish())
	assert.EqualValues(t, 1, f.recorder.OpenUploads.Load())
	f.assertRows()

	for range 2 {
		require.NoError(t, u.Finish(f.ctx))
		u.Fail(errors.New("too late"))
		assert.Equal(t, stateFinished, u.getState())
		f.assertRows("1,x")
	}
	assert.False(t, u.NeedsFinish())
	assert.NoError(t, u.Close())
	assert.Zero(t, f.recorder.OpenUploads.Load())
}

func TestFirstFileOfTableIsSpooled(t *testing.T) {
	f := newFixture(t)
	f.target = f.newTarget(catalog.Name{"db", "new"})
	must.Do(f.target.Ingester.Entry.CreateNamespace(f.ctx))
	u := f.startUpload("a.csv", truncateFlags)
	require.NoError(t, f.write(u, formatCSV("1,x"), 0))
	assert.Equal(t, stateSpooling, u.getState())
	require.NoError(t, u.Finish(f.ctx))
	assert.Equal(t, stateFinished, u.getState())
	assert.Equal(t, []string{"1,x"}, f.ReadRows(f.target.Ingester.Entry.Name))
}

func TestOnlyBinarySpoolCanBeTruncated(t *testing.T) {
	f := newFixture(t)
	u := f.startUpload("a.parquet", truncateFlags)
	require.NoError(t, f.write(u, "PAR1 and more bytes", 0))
	require.NoError(t, u.truncate(4))
	assert.Equal(t, stateSpooling, u.getState())
	assert.EqualValues(t, 4, u.file.Attr().Size)
}

func TestLoadedNameMustBeTruncatedBeforeWrite(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, f.commit(f.target, f.newInputFile(f.target, "a.csv", formatCSV("1,x"), InsertUnlessRerun)))

	u := f.startUpload("a.csv", OpenFlags{Write: true})
	assert.Equal(t, stateNeedsTruncate, u.getState())
	assert.ErrorIs(t, f.write(u, formatCSV("2,x"), 0), errChangeInPlace)
	assert.Equal(t, stateFailed, u.getState())

	u = f.startUpload("a.csv", OpenFlags{Write: true})
	assert.ErrorIs(t, u.truncate(3), errChangeInPlace)
	require.NoError(t, u.truncate(0))
	assert.Equal(t, stateEmpty, u.getState())
	require.NoError(t, errors.Join(f.write(u, formatCSV("2,x"), 0), u.Finish(f.ctx)))
	f.assertRows("1,x", "2,x")
}

func TestEmptyUploadFinishesAtCloseAndLeavesPlaceholder(t *testing.T) {
	f := newFixture(t)
	u := f.startUpload("a.csv", truncateFlags)
	require.NoError(t, u.Close())
	assert.Equal(t, stateFinished, u.getState())
	assert.NotNil(t, must.Get(f.target.FindFile(f.ctx, "a.csv")))
	assert.Empty(t, f.notifications)
}

func TestWriteAfterFinishFailsUploadButKeepsRows(t *testing.T) {
	f := newFixture(t)
	u, content := f.startUpload("a.csv", truncateFlags), formatCSV("1,x")
	require.NoError(t, errors.Join(f.write(u, content, 0), u.Finish(f.ctx)))
	assert.ErrorIs(t, f.write(u, "2,x\n", int64(len(content))), ErrWriterNotVisible)
	assert.Equal(t, stateFailed, u.getState())
	assert.Zero(t, f.recorder.OpenUploads.Load())
	f.assertRows("1,x")
}

func TestEveryFailureIsFinal(t *testing.T) {
	content := formatCSV("1,x")
	size := int64(len(content))
	for name, fail := range map[string]func(*fixture, *Upload){
		"overlap":     func(f *fixture, u *Upload) { _ = f.write(u, "2,x\n", size-1) },
		"hole":        func(f *fixture, u *Upload) { _ = errors.Join(f.write(u, "2,x\n", size+1), u.Finish(f.ctx)) },
		"invalid row": func(f *fixture, u *Upload) { _ = errors.Join(f.write(u, "two,x\n", size), u.Finish(f.ctx)) },
		"truncate":    func(_ *fixture, u *Upload) { _ = u.truncate(1) },
		"Fail":        func(_ *fixture, u *Upload) { u.Fail(errors.New("the writer died")) },
		"invisible":   func(_ *fixture, u *Upload) { u.RecordInvisibleProcess() },
		"release":     func(_ *fixture, u *Upload) { _ = u.Close() },
		"unmount":     func(f *fixture, _ *Upload) { f.target.Ingester.Close() },
		"unlink": func(f *fixture, _ *Upload) {
			must.Do(f.target.UnlinkFile(f.ctx, must.Get(f.target.Resolve(f.ctx)), "a.csv"))
		},
		"commit": func(f *fixture, u *Upload) {
			f.InterceptNext("Publish", func(func() error) error { return errkind.AccessDenied })
			_ = u.Finish(f.ctx)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			u := f.startUpload("a.csv", truncateFlags)
			require.NoError(t, f.write(u, content, 0))
			fail(f, u)
			require.Equal(t, stateFailed, u.getState())
			assert.True(t, u.NeedsFinish())

			first := u.Sync()
			require.Error(t, first)
			u.Fail(errors.New("another cause"))
			assert.EqualError(t, f.write(u, "3,x\n", size), first.Error())
			assert.EqualError(t, u.Finish(f.ctx), first.Error())
			assert.Equal(t, stateFailed, u.getState())

			f.assertRows()
			assert.Empty(t, f.ListDataFiles())
			assert.Nil(t, must.Get(f.target.FindFile(f.ctx, "a.csv")))
			assert.Zero(t, f.recorder.OpenUploads.Load())
		})
	}
}

func TestReorderBufferRestoresOrder(t *testing.T) {
	const content, chunkSize = "abcdefghijklmnopqrstuvwx", 3
	random := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		var output strings.Builder
		buffer := reorderBuffer{output: &output, tempDir: t.TempDir()}
		for _, chunkIndex := range random.Perm(len(content) / chunkSize) {
			offset := chunkIndex * chunkSize
			require.NoError(t, buffer.writeAt([]byte(content[offset:offset+chunkSize]), int64(offset)))
		}
		require.NoError(t, buffer.checkComplete())
		assert.Equal(t, content, output.String())
		assert.Nil(t, buffer.tempFile)
	}
}

func TestTruncateToZeroReturnsEarlierFailure(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, f.commit(f.target, f.newInputFile(f.target, "a.csv", formatCSV("1,x"), InsertUnlessRerun)))
	u := f.startUpload("a.csv", OpenFlags{Write: true})
	require.ErrorIs(t, f.write(u, formatCSV("2,x"), 0), errChangeInPlace)
	assert.ErrorIs(t, u.truncate(0), errChangeInPlace)
	f.assertRows("1,x")
}
