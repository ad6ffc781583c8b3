package input

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"
)

func newSource(t *testing.T, name, data string, path ...PathValue) Source {
	file := createFile(t, data)
	return Source{Format: mustGetFormat(name), Path: path, WithContent: func(use func(*os.File) error) error { return use(file) }}
}

func newParquetSource(t *testing.T, columns, lines string) Source {
	return newSource(t, "a.parquet", buildParquetFromJSON(t, columns, lines))
}

// inferFile infers the schema of a table that cp creates.
func inferFile(t *testing.T, name, data string, pathKeys ...string) (*iceberg.Schema, error) {
	source := newSource(t, name, data)
	for _, key := range pathKeys {
		source.Path = append(source.Path, PathValue{Key: key})
	}
	return InferTableSchema(t.Context(), []Source{source}, InferOptions{})
}

// formatType is the inverse of parseType, but writes a decimal as Iceberg does.
func formatType(t iceberg.Type) string {
	switch t := t.(type) {
	case *iceberg.StructType:
		var fields []string
		for _, field := range t.FieldList {
			fields = append(fields, field.Name+":"+formatType(field.Type))
		}
		return "{" + strings.Join(fields, ";") + "}"
	case *iceberg.ListType:
		return "[]" + formatType(t.Element)
	case *iceberg.MapType:
		return formatType(t.KeyType) + ">" + formatType(t.ValueType)
	}
	return strings.ReplaceAll(t.String(), " ", "")
}

func TestSchemaOfSeveralFilesAcceptsEachOfThem(t *testing.T) {
	for _, e := range []struct {
		sources  []Source
		options  InferOptions
		expected string
	}{
		{
			sources: []Source{
				newSource(t, "a.csv", "id,price,code,empty\n1,2,7,\n"), newSource(t, "empty.csv", ""),
				newSource(t, "b.json", `[{"ID":2,"price":2.5,"code":"007","at":{"x":1}},{"at":{"y":true}}]`),
			},
			expected: "{id:long;price:double;code:string;empty:string;at:{x:long;y:boolean}}",
		},
		{
			sources: []Source{
				newParquetSource(t, "a:int b:int c:money d:date e:int l:[]{x:int}", `{"a":1,"b":2,"c":1.25,"d":"2021-03-04","e":1,"l":[{"x":1}]}`),
				newParquetSource(t, "a:long b:float c:wide d:timestamp e:boolean l:[]{y:int}", `{"a":3000000000,"b":0.5,"e":true}`),
			},
			expected: "{a:long;b:double;c:decimal(38,10);d:timestamp;e:string;l:[]{x:int;y:int}}",
		},
		{
			sources: []Source{
				newSource(t, "a.csv", "first,a,b,c,d\nx,,123.456,9007199254740993,12.50\n"),
				newSource(t, "b.jsonl", `{"m":{"k":1},"s":{"x":null,"y":2}}`),
				newParquetSource(t, "a:int b:cents c:double d:float m:string>int s:{x:date}", `{"a":1,"b":1.25,"c":0.5,"d":0.5}`),
			},
			expected: "{first:string;a:int;b:decimal(6,3);c:string;d:double;m:string>int;s:{x:date;y:long}}",
		},
		{
			sources: []Source{
				newParquetSource(t, "a:long b:long l:[]{x:long}", `{"a":9007199254740992,"b":9007199254740993,"l":[{"x":9007199254740993}]}`),
				newParquetSource(t, "a:double b:double", `{"a":0.5,"b":0.5}`), newSource(t, "a.jsonl", `{"l":[{"x":0.5}]}`),
			},
			expected: "{a:double;b:string;l:[]{x:string}}",
		},
		{
			sources:  []Source{newSource(t, "a.json", `[{"d":"03/04/2021"}]`), newSource(t, "a.csv", "d\n05/06/2021\n")},
			options:  InferOptions{Properties: iceberg.Properties{"icefs.csv.date-order": "dmy"}},
			expected: "{d:date}",
		},
		{
			sources:  []Source{newSource(t, "a.csv", "caf\xe9,n\nx,none\ny,1\n")},
			options:  InferOptions{Properties: iceberg.Properties{"icefs.csv.encoding": "latin1", "icefs.csv.null": "none"}},
			expected: "{café:string;n:long}",
		},
		{
			sources: []Source{
				newSource(t, "a.csv", "id,n\n1,2\nx,y,z\n\xff,3\n"),
				newSource(t, "b.jsonl", "{\"id\":\"x\",\"cut\":\n{\"id\":3}\n{\"bad\":\"\xff\"}\n{\"n\":\"x\",\"\":1}\n"),
			},
			options:  InferOptions{SkipsInvalidRows: true},
			expected: "{id:long;n:long}",
		},
	} {
		schema, err := InferTableSchema(t.Context(), e.sources, e.options)
		require.NoError(t, err, e.expected)
		require.Equal(t, e.expected, formatType(new(schema.AsStruct())))
		to := Target{Schema: schema, Properties: e.options.Properties}
		if e.options.SkipsInvalidRows {
			to.Reject = ignoreRejectedRow
		}
		for _, source := range e.sources {
			require.NoError(t, source.WithContent(func(file *os.File) error { return ReadFile(t.Context(), file, source.Format, to, discardSink{}) }))
		}
	}
}

func TestPathKeyHasATypeOnlyIfItKeepsItsSpelling(t *testing.T) {
	sources := []Source{
		newSource(t, "a.csv", "id\n1\n", PathValue{"year", "2021"}, PathValue{"month", "12"}, PathValue{"day", "2021-03-04"}, PathValue{"ID", "1"}),
		newSource(t, "a.csv", "id\n2\n", PathValue{"year", ""}, PathValue{"month", "03"}, PathValue{"day", "2021-03-05"}, PathValue{"ID", "2"}),
	}
	for infersPathTypes, expected := range map[bool]string{
		true: "{ID:long;year:long;month:string;day:date}", false: "{ID:long;year:string;month:string;day:string}",
	} {
		schema, err := InferTableSchema(t.Context(), sources, InferOptions{InfersPathTypes: infersPathTypes})
		require.NoError(t, err)
		require.Equal(t, expected, formatType(new(schema.AsStruct())))
	}
}

func TestInferenceErrorsNameTheColumn(t *testing.T) {
	_, err := inferFile(t, "a.jsonl", "{}\n"+`{"tags":[{"a":{"":1}}]}`)
	require.ErrorContains(t, err, `line 2: column "tags.a": a JSON key is empty`)
	_, err = InferTableSchema(t.Context(), []Source{newParquetSource(t, "a:int", "{}"), newParquetSource(t, "a:[]int", "{}")}, InferOptions{})
	require.ErrorContains(t, err, `column "a": no type holds both its int and its list values`)
}

func TestChangesAreThoseThatValuesNeed(t *testing.T) {
	to := newTestTarget("id:int! n:int price:cents f:float s:{a:int} l:[]{a:int} m:string>int")
	for _, e := range []struct {
		sources  []Source
		expected string
	}{
		{[]Source{newSource(t, "a.csv", "id,n,price,f\n1,2147483647,-99.99,0.123456789012\n")}, ""},
		{[]Source{newSource(t, "a.csv", "1,2,3,4,,,\n")}, ""},
		{[]Source{newSource(t, "a.csv", "id,n,price,New\n1,\"3,000,000,000\",-100,2021-03-04\n2,x,123456,\n3\n")}, "+New:date n:long price:decimal(5,2)"},
		{[]Source{newSource(t, "a.jsonl", `{"s":{"b":"x"},"l":[{"a":-2147483649,"b":null}],"m":{"":3000000000},"o":{"p":1}}`)},
			"+s.b:string +l.element.b:string +o:{p:long} l.element.a:long m.value:long"},
		{[]Source{newParquetSource(t, "n:long f:double price:wide", `{"n":5,"f":0.1,"price":1.5}`)}, ""},
		{[]Source{newParquetSource(t, "f:double x:int", `{"f":0.123456789012}`), newSource(t, "a.csv", "id,x\n1,0.5\n")}, "+x:double f:double"},
		{[]Source{newParquetSource(t, "s:{b:int} n:string", `{}`), newParquetSource(t, "s:{b:long} n:binary", `{}`)}, "+s.b:long"},
	} {
		changes, err := InferChanges(t.Context(), to.Schema, e.sources, nil)
		require.NoError(t, err, e.expected)
		var actual []string
		for _, c := range changes {
			actual = append(actual, fmt.Sprintf("%s%s:%s", map[bool]string{true: "+"}[c.IsNew], strings.Join(c.Path, "."), formatType(c.Type)))
		}
		require.Equal(t, e.expected, strings.Join(actual, " "))
	}
}
