package input

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/format/text"
	"icefs/tableformat/partition"
)

// ErrEmpty is returned by InferTableSchema if no file has a column.
var ErrEmpty = errkind.Invalid.Errorf("the file is empty, so the table's columns cannot be inferred")

// Source is an input file of schema inference.
type Source struct {
	Format Format
	// WithContent calls use with the open file. Every error of the file passes through it, so it can add the file's name.
	WithContent func(use func(*os.File) error) error
	// Path has the file's key=value directories. Only InferTableSchema uses it.
	Path []PathValue
	// Filter and Previous are the file's Target.Path and Target.Previous. Only InferChanges uses them.
	Filter   partition.Filter
	Previous PreviousLoad
}

// PathValue is an unescaped key=value directory name. Value is empty for null.
type PathValue struct{ Key, Value string }

// InferOptions configure InferTableSchema.
type InferOptions struct {
	Properties iceberg.Properties
	// InfersPathTypes makes a path key a date or a long if all its values are spelled as one. Otherwise it is a string.
	InfersPathTypes bool
	// SkipsInvalidRows ignores the rows that Target.Reject would receive.
	SkipsInvalidRows bool
}

// inference accumulates the columns of several files.
type inference struct {
	// target has no schema. It has the options with which text is read.
	target   Target
	settings text.Settings
	// tableFields is nil for a new table.
	tableFields []iceberg.NestedField
	// columns has a field for each column so far, in order of first occurrence, and has observed the values in text.
	columns      text.TypeInferrer
	typedFields  []iceberg.NestedField // the union of the columns of binary files
	typedSources []typedSource
	// undecidedErr is of a file whose only row may be a header. It applies if no other file has columns.
	undecidedErr error
}

func newInference(options InferOptions) (*inference, error) {
	settings, err := text.ParseSettings(options.Properties)
	in := &inference{target: Target{Properties: options.Properties}, settings: settings}
	if options.SkipsInvalidRows {
		in.target.Reject = ignoreRejectedRow
	}
	return in, err
}

func ignoreRejectedRow(RejectedRow) error { return nil }

// bindFields returns the target for reading text into fields.
func (in *inference) bindFields(fields []iceberg.NestedField) (*boundTarget, error) {
	to := in.target
	to.Schema = iceberg.NewSchema(0, fields...)
	return bindTarget(to)
}

// InferTableSchema reads all sources, and returns the union of their columns, followed by the path keys that they lack.
// Each column is optional, and its type holds the values of every file without loss.
func InferTableSchema(ctx context.Context, sources []Source, options InferOptions) (_ *iceberg.Schema, err error) {
	defer errkind.Recover(&err)
	in, err := newInference(options)
	if err == nil {
		err = in.observeSources(ctx, sources)
	}
	if err != nil {
		return nil, err
	}
	fields, err := mergeFields("", in.columns.InferFieldsBeside(in.typedFields), in.typedFields)
	if err != nil || len(fields) == 0 {
		return nil, cmp.Or(classifyAsInvalid(err), in.undecidedErr, ErrEmpty)
	}
	fields = replaceUnknownTypes(addPathKeys(fields, sources, options.InfersPathTypes))
	if err := in.replaceInexactDoubles(ctx, fields); err != nil {
		return nil, err
	}
	if err := assignFieldIDs(fields, "", new(0)); err != nil {
		return nil, classifyAsInvalid(err)
	}
	return iceberg.NewSchema(0, fields...), nil
}

func (in *inference) observeSources(ctx context.Context, sources []Source) error {
	for _, source := range sources {
		if err := source.WithContent(func(file *os.File) error { return in.observeFile(ctx, file, source) }); err != nil {
			return err
		}
	}
	return nil
}

func (in *inference) observeFile(ctx context.Context, file *os.File, source Source) error {
	f := source.Format
	content, err := newSectionReader(file)
	if err != nil || content.Size() == 0 {
		return err
	}
	if !f.isBinary(content) {
		return f.text.infer(ctx, content, in)
	}
	fields, err := f.binary.infer(ctx, content)
	if err != nil {
		return err
	}
	// This finds duplicate names, which the union would merge.
	if err = assignFieldIDs(fields, "", new(0)); err == nil {
		in.typedSources = append(in.typedSources, typedSource{source, replaceUnknownTypes(fields)})
		fields = in.selectUndecidedFields(fields)
		in.typedFields, err = mergeFields("", in.typedFields, fields)
	}
	for _, field := range fields {
		in.columns.GetField(field.Name)
	}
	return classifyAsInvalid(err)
}

// selectUndecidedFields drops the fields whose types the table decides, which may differ between files.
func (in *inference) selectUndecidedFields(fields []iceberg.NestedField) []iceberg.NestedField {
	if in.tableFields == nil {
		return fields
	}
	if len(fields) > 0 && fields[0].Name == "_col0" && text.NewNameIndex(in.tableFields).Find("_col0") < 0 {
		return nil // Hive's placeholder names, which are matched by position
	}
	return selectNewFields(in.tableFields, fields)
}

// mayAddColumns reports whether a first row with these fields is a header with a column that the table lacks.
func (in *inference) mayAddColumns(names []string) bool {
	index := text.NewNameIndex(in.tableFields)
	isKnown := func(name string) bool { return index.Find(name) >= 0 }
	isHeader := in.settings.Header == text.HeaderPresent || slices.ContainsFunc(names, isKnown)
	return isHeader && slices.ContainsFunc(names, func(name string) bool { return name != "" && !isKnown(name) })
}

// addPathKeys gives each column the spelling of its path key. A key's values decide the type only if no file has one.
func addPathKeys(fields []iceberg.NestedField, sources []Source, infersTypes bool) []iceberg.NestedField {
	var keys []string
	values := map[string][]string{}
	for _, source := range sources {
		for _, segment := range source.Path {
			if values[segment.Key] == nil {
				keys = append(keys, segment.Key)
			}
			values[segment.Key] = append(values[segment.Key], segment.Value)
		}
	}
	for _, key := range keys {
		i := text.NewNameIndex(fields).Find(key)
		if i < 0 {
			i, fields = len(fields), append(fields, iceberg.NestedField{Type: iceberg.UnknownType{}})
		}
		if fields[i].Name = key; infersTypes && isUnknown(fields[i].Type) {
			fields[i].Type = inferPathType(values[key])
		}
	}
	return fields
}

// inferPathType returns a type in which every value keeps its spelling, so that no directory changes its name.
func inferPathType(values []string) iceberg.Type {
	values = slices.DeleteFunc(values, func(value string) bool { return value == "" })
	for _, t := range []iceberg.Type{iceberg.Int64Type{}, iceberg.DateType{}} {
		isRespelled := func(value string) bool {
			parsed, err := text.Parse(t, value)
			return err != nil || text.Format(t, parsed) != value
		}
		if len(values) > 0 && !slices.ContainsFunc(values, isRespelled) {
			return t
		}
	}
	return iceberg.StringType{}
}

// replaceUnknownTypes makes a column without values a string, and trims the names of top-level columns.
func replaceUnknownTypes(fields []iceberg.NestedField) []iceberg.NestedField {
	fields = mapLeafTypes(fields, func(t iceberg.Type) iceberg.Type {
		if isUnknown(t) {
			return iceberg.StringType{}
		}
		return t
	})
	for i := range fields {
		fields[i].Name = strings.TrimSpace(fields[i].Name)
	}
	return fields
}

// assignFieldIDs numbers fields recursively, and rejects empty names and names that fold to the same string.
func assignFieldIDs(fields []iceberg.NestedField, parent string, lastID *int) error {
	seen := map[string]bool{}
	for i, field := range fields {
		folded := text.FoldName(field.Name)
		if folded == "" {
			return fmt.Errorf("column %d has no name (pandas writes an unnamed column unless index=False)", i+1)
		}
		if seen[folded] {
			return text.NewDuplicateColumnError(parent, field.Name)
		}
		seen[folded] = true
		*lastID++
		fields[i].ID = *lastID
	}
	for _, field := range fields {
		if err := assignNestedIDs(field.Type, text.JoinName(parent, field.Name), lastID); err != nil {
			return err
		}
	}
	return nil
}

func assignNestedIDs(t iceberg.Type, name string, lastID *int) error {
	switch t := t.(type) {
	case *iceberg.StructType:
		return assignFieldIDs(t.FieldList, name, lastID)
	case *iceberg.ListType:
		*lastID++
		t.ElementID = *lastID
		return assignNestedIDs(t.Element, name, lastID)
	case *iceberg.MapType:
		*lastID += 2
		t.KeyID, t.ValueID = *lastID-1, *lastID
		return errors.Join(assignNestedIDs(t.KeyType, name, lastID), assignNestedIDs(t.ValueType, name, lastID))
	}
	return nil
}
