package input

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/klauspost/compress/gzip"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"icefs/tableformat/batch"
	"icefs/test/must"
)

type collectingTextSink struct {
	collectingSink
	summary TextSummary
}

func (c *collectingTextSink) DiscardRows() error {
	c.batches = nil
	return nil
}

func (c *collectingTextSink) SetTextSummary(summary TextSummary) { c.summary = summary }

func loadText(t *testing.T, name, data string, writeSize int, to Target, previous PreviousLoad) (*collectingTextSink, error) {
	sink := &collectingTextSink{}
	to.Previous = previous
	return sink, streamText(t, name, data, writeSize, to, sink)
}

func compressText(text string) string {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	must.Get(writer.Write([]byte(text)))
	must.Do(writer.Close())
	return compressed.String()
}

func encodeUTF16(text string, mark unicode.BOMPolicy) string {
	return must.Get(unicode.UTF16(unicode.LittleEndian, mark).NewEncoder().String(text))
}

// For any split of a file at a record boundary, the two loads together yield the file's rows.
func TestResumedLoadReadsEachRowOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	encoders := []func(string) string{strings.Clone, compressText, func(text string) string { return encodeUTF16(text, unicode.UseBOM) }}
	for range 300 {
		name, to, lines := "a.csv", newTestTarget("id:int note:string"), []string{"note;id"}
		formatRow := func(id int) string { return fmt.Sprintf("%s;%d", []string{"x", "\"a\nb\"", "张三"}[id%3], id) }
		terminator := []string{"\n", "\r\n", "\r"}[random.IntN(3)]
		switch random.IntN(3) {
		case 0: // A blank line would be a row here.
			to, lines = newTestTarget("id:int", "icefs.csv.blank-rows=keep"), []string{"id"}
			formatRow = func(id int) string { return fmt.Sprint(id) }
		case 1:
			name, lines, terminator = "a.jsonl", []string{`{"id": -1}`}, "\n"
			formatRow = func(id int) string { return fmt.Sprintf(`{"id": %d}`, id) }
		}
		for id := range 1 + random.IntN(6) {
			lines = append(lines, formatRow(id))
		}
		whole := strings.Join(lines, terminator) + terminator
		prefix := strings.Join(lines[:1+random.IntN(len(lines)-1)], terminator) + terminator[:random.IntN(len(terminator)+1)]
		load := func(text string, previous PreviousLoad) *collectingTextSink {
			return must.Get(loadText(t, name, encoders[random.IntN(3)](text), 1+random.IntN(40), to, previous))
		}
		first := load(prefix, PreviousLoad{})
		second := load(whole, PreviousLoad{Parts: []Digest{first.summary.Digest}})
		all := load(whole, PreviousLoad{})
		require.Equal(t, StrictPrefix, second.summary.Match, "%q", prefix)
		require.Equal(t, all.getRows(), append(first.getRows(), second.getRows()...), "%q of %q", prefix, whole)
		require.Equal(t, all.summary.Digest, second.summary.Digest)
		require.Equal(t, EqualText, load(whole, PreviousLoad{Parts: []Digest{all.summary.Digest}}).summary.Match)
	}
}

func TestResumedLoadPreservesLineNumbers(t *testing.T) {
	to := newTestTarget("id:int")
	prefix := "id\n" + strings.Repeat("1\n", 2<<20)
	previous := PreviousLoad{Parts: []Digest{must.Get(loadText(t, "a.csv", prefix, 1<<17, to, PreviousLoad{})).summary.Digest}}
	assert.Equal(t, []string{"2"}, must.Get(loadText(t, "a.csv", prefix+"2\n", 1<<17, to, previous)).getRows())
	_, err := loadText(t, "a.csv", prefix+"2\nx\n", 1<<17, to, previous)
	assert.ErrorContains(t, err, fmt.Sprint("line ", 2<<20+3))
}

func TestResumeRequiresMatchingPrefixOfWholeRecords(t *testing.T) {
	to := newTestTarget("id:int")
	getDigest := func(text string) Digest {
		return must.Get(loadText(t, "a.csv", text, 3, to, PreviousLoad{})).summary.Digest
	}
	previous := PreviousLoad{Parts: []Digest{getDigest("id\n1\n"), getDigest("20")}}
	for text, expected := range map[string][]string{"id\n1\n20\n3\n": {"3"}, "id\n1\n21\n3\n": {"1", "21", "3"}, "id\n1\n": {"1"}} {
		assert.Equal(t, expected, must.Get(loadText(t, "a.csv", text, 3, to, previous)).getRows(), text)
	}
	_, err := loadText(t, "a.csv", "id\n1\n2000\n", 3, to, previous)
	assert.ErrorContains(t, err, "line 3: the text loaded earlier under this name is a prefix")
}

func TestAppendedTextUsesFirstLayout(t *testing.T) {
	to := newTestTarget("id:int a:string b:string")
	for _, c := range []struct{ first, appended, expected string }{
		{"id,b,a\n1,x,y\n", "2,B,A\n", "2|A|B"},
		{"id,b,a\n", "2,B,A", "2|A|B"},
		{"Title\nb;id\nx;1\n", "p,q,r;2\n", "2|∅|p,q,r"},
		{"id, b, a\n1, x, y\n", "2, B, A\n", "2|A|B"},
		{"id,b,a\n1,x,y", "\r\n2,B,A\n", "2|A|B"},
		{"id,b,a\n1,x,y\n", "id,b,a\n2,B,A\n", "2|A|B"},
		{"id,b,a\n1,x,y\n", "a,id\nA,2\n", "2|A|∅"},
		{"id,b,a\n1,x,y\n", "2,a,b\n", "2|b|a"},
		{"1,x,y\n", "2,A,B\n", "2|A|B"},
		{encodeUTF16("b,id\nx,1\n", unicode.UseBOM), encodeUTF16("张,2\n", unicode.IgnoreBOM), "2|∅|张"},
	} {
		first := must.Get(loadText(t, "a.csv", c.first, 2, to, PreviousLoad{})).summary
		appended, err := loadText(t, "a.csv", c.appended, 2, to, PreviousLoad{IsAppend: true, Layout: first.Layout, IsUnterminated: first.IsUnterminated})
		require.NoError(t, err, "%+v", c)
		assert.Equal(t, []string{c.expected}, appended.getRows(), "%+v", c)
	}
	layout := &TextLayout{Columns: []string{"a", "b"}, Delimiter: ','}
	_, err := loadText(t, "a.csv", "town,a\nx,y\n", 2, to, PreviousLoad{IsAppend: true, Layout: layout})
	assert.ErrorContains(t, err, `column "town"`)
	_, err = loadText(t, "a.csv", "2,x,y\n", 2, to, PreviousLoad{IsAppend: true})
	assert.ErrorIs(t, err, errUnknownLayout)
	assert.Equal(t, []string{"2|A|B"}, must.Get(loadText(t, "a.csv", "id,b,a\n2,B,A\n", 2, to, PreviousLoad{IsAppend: true})).getRows())
}

func TestMayBeTruncated(t *testing.T) {
	for text, expected := range map[string]bool{
		"id\n1": true, "id\n1\n": false, "id\r1\r": false, "": false, compressText("id\n1"): false,
		encodeUTF16("id\n1", unicode.UseBOM): true, encodeUTF16("id\n1\n", unicode.UseBOM): false,
	} {
		assert.Equal(t, expected, MayBeTruncated([]byte(text[:min(len(text), MagicSize)]), []byte(text[max(len(text)-2, 0):])), "%q", text)
	}
}

// failingSink rejects a batch with a long value, as a table rejects such a partition.
type failingSink struct{ collectingTextSink }

func (s *failingSink) Write(seq int, b *batch.Batch) error {
	if hasLongValue(b.Columns[1]) {
		return errors.New("the key is too long")
	}
	return s.collectingSink.Write(seq, b)
}

func TestEveryWriteCanReportItsOwnBadRecord(t *testing.T) {
	to := newTestTarget("id:int key:string tags:[]int")
	to.Spec.Fields = append(to.Spec.Fields, newPartitionField(to, "key", iceberg.IdentityTransform{}))
	var text strings.Builder
	text.WriteString("id,key,tags\n")
	for id := range 150_000 {
		fmt.Fprintf(&text, "%d,k%d,%s\n", id, id%7, []string{"", "[1]", `"[2,3]"`}[id%3])
	}
	expected := must.Get(loadText(t, "a.csv", text.String(), 1<<20, to, PreviousLoad{}))
	to.ChecksEveryWrite = func() bool { return true }
	actual := must.Get(loadText(t, "a.csv", text.String(), 4096, to, PreviousLoad{}))
	assert.True(t, slices.Equal(expected.getRows(), actual.getRows()))
	resumed := must.Get(loadText(t, "a.csv", text.String()+"-1,k,\n", 4096, to, PreviousLoad{Parts: []Digest{actual.summary.Digest}}))
	assert.Equal(t, []string{"-1|k|∅"}, resumed.getRows())

	for record, message := range map[string]string{"x,k,\n": "line 150002", "1," + strings.Repeat("k", 2000) + ",\n": "too long"} {
		stream := NewStream(t.Context(), mustGetFormat("a.csv"), to, &failingSink{})
		must.Get(stream.Write([]byte(text.String() + record[:2])))
		_, err := stream.Write([]byte(record[2:]))
		assert.ErrorContains(t, err, message)
		stream.Abort()
	}
}
