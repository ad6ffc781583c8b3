package evolve

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/partition"
)

var unquotedNamePattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// QuoteName formats a name for a statement, in backquotes if it needs them.
func QuoteName(name string) string {
	if unquotedNamePattern.MatchString(name) {
		return name
	}
	return "`" + strings.ReplaceAll(name, "`", "``") + "`"
}

var stringEscaper = strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\n", `\n`, "\r", `\r`, "\t", `\t`)

// QuoteString formats text as a string literal of a statement.
func QuoteString(text string) string { return "'" + stringEscaper.Replace(text) + "'" }

func (p Path) String() string {
	quoted := make([]string, len(p))
	for i, name := range p {
		quoted[i] = QuoteName(name)
	}
	return strings.Join(quoted, ".")
}

// FormatList separates items with commas.
func FormatList[T fmt.Stringer](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = item.String()
	}
	return strings.Join(texts, ", ")
}

func (t Term) String() string {
	switch transform := t.Transform.(type) {
	case iceberg.IdentityTransform:
		return t.Column.String()
	case iceberg.BucketTransform:
		return fmt.Sprintf("bucket(%d, %s)", transform.NumBuckets, t.Column)
	case iceberg.TruncateTransform:
		return fmt.Sprintf("truncate(%d, %s)", transform.Width, t.Column)
	case iceberg.TimeTransform:
		return fmt.Sprintf("%ss(%s)", transform, t.Column)
	}
	return fmt.Sprintf("%s(%s)", t.Transform, t.Column)
}

// FindTerm describes a partition field with the names in schema. It returns false if the source column was dropped.
func FindTerm(field iceberg.PartitionField, schema *iceberg.Schema) (Term, bool) {
	for n := range newSchemaTree(schema.Fields()).walk {
		if n.ID == field.SourceID() {
			return Term{partition.GetTransform(field), n.getPath()}, true
		}
	}
	return Term{}, false
}

// FormatType returns Spark's name for a type, or Iceberg's if Spark has no equivalent.
func FormatType(t iceberg.Type) string {
	switch t := t.(type) {
	case iceberg.Int64Type:
		return "bigint"
	case iceberg.TimestampTzType:
		return "timestamp"
	case iceberg.TimestampType:
		return "timestamp_ntz"
	case iceberg.DecimalType:
		return fmt.Sprintf("decimal(%d,%d)", t.Precision(), t.Scale())
	case *iceberg.ListType:
		return "array<" + formatTypeAndNullability(t.ElementField()) + ">"
	case *iceberg.MapType:
		return "map<" + FormatType(t.KeyType) + ", " + formatTypeAndNullability(t.ValueField()) + ">"
	case *iceberg.StructType:
		fields := make([]string, len(t.FieldList))
		for i, field := range t.FieldList {
			fields[i] = formatField(field, ": ")
		}
		return "struct<" + strings.Join(fields, ", ") + ">"
	}
	return t.String()
}

// FormatColumn formats a column as in `create table`.
func FormatColumn(column iceberg.NestedField) string { return formatField(column, " ") }

func formatField(field iceberg.NestedField, separator string) string {
	text := QuoteName(field.Name) + separator + formatTypeAndNullability(field)
	if field.Doc != "" {
		text += " comment " + QuoteString(field.Doc)
	}
	return text
}

func formatTypeAndNullability(field iceberg.NestedField) string {
	if field.Required {
		return FormatType(field.Type) + " not null"
	}
	return FormatType(field.Type)
}
