package evolve

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/partition"
)

// Term is a transform of a column. To drop or replace a field, the identity of
// a single name may also be that field's name.
type Term struct {
	Transform iceberg.Transform
	Column    Path
}

// AddField adds a partition field. Name is optional.
type AddField struct {
	Term Term
	Name string
}

func (e AddField) apply(d *draft) error {
	if err := d.checkTransformsKnown(); err != nil {
		return err
	}
	added, source, err := bindTerm(d.columns, e.Term)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(d.partitionFields, newSameTermPredicate(added)); i >= 0 {
		return errkind.Exists.Errorf("the table is already partitioned by %s, as field %s", e.Term, QuoteName(d.partitionFields[i].Name))
	}
	added.Name = e.Name
	if !d.reuseHistoricalField(&added) {
		d.lastPartitionFieldID++
		added.FieldID = d.lastPartitionFieldID
	}
	if added.Name == "" {
		added.Name = formatDefaultName(source, added.Transform, true)
	}
	if err := d.releaseFieldName(added.Name); err != nil {
		return err
	}
	d.partitionFields = append(d.partitionFields, added)
	return nil
}

// reuseHistoricalField gives field its id and name from an earlier spec, and reports whether there is one.
func (d *draft) reuseHistoricalField(field *iceberg.PartitionField) bool {
	if d.formatVersion == 1 {
		return false // In v1, ids are positional.
	}
	for _, old := range d.listHistoricalFields() {
		// After an upgrade from v1, a void field may still hold the id.
		isIDInUse := slices.ContainsFunc(d.partitionFields, func(f iceberg.PartitionField) bool { return f.FieldID == old.FieldID })
		if newSameTermPredicate(*field)(old) && !isIDInUse && (field.Name == "" || field.Name == old.Name) {
			field.FieldID, field.Name = old.FieldID, old.Name
			return true
		}
	}
	return false
}

// releaseFieldName renames the void field that has name, if any.
func (d *draft) releaseFieldName(name string) error {
	i := slices.IndexFunc(d.partitionFields, func(f iceberg.PartitionField) bool { return f.Name == name })
	if i < 0 {
		return nil
	}
	if !IsVoid(d.partitionFields[i]) {
		return errkind.Exists.Errorf("there is already a partition field named %s; give this one another name with `as NAME`", QuoteName(name))
	}
	return d.renameField(i, fmt.Sprintf("%s_%d", name, d.partitionFields[i].FieldID))
}

func (d *draft) renameField(i int, name string) error {
	if err := d.releaseFieldName(name); err != nil {
		return err
	}
	old := d.partitionFields[i]
	d.partitionFields[i] = iceberg.PartitionField{SourceIDs: old.SourceIDs, FieldID: old.FieldID, Name: name, Transform: old.Transform}
	return nil
}

// DropField removes a partition field. In a v1 table it becomes void, which preserves the positions of the others.
type DropField struct{ Term Term }

func (e DropField) apply(d *draft) error {
	i, err := d.findField(e.Term)
	if err != nil {
		return err
	}
	if d.formatVersion == 1 {
		d.partitionFields[i].Transform = iceberg.VoidTransform{}
	} else {
		d.partitionFields = slices.Delete(d.partitionFields, i, i+1)
	}
	return nil
}

// ReplaceField drops Old and adds New. If they are the same it only renames the field.
type ReplaceField struct {
	Old, New Term
	Name     string
}

func (e ReplaceField) apply(d *draft) error {
	i, err := d.findField(e.Old)
	if err != nil {
		return err
	}
	replacement, _, err := bindTerm(d.columns, e.New)
	switch {
	case err != nil:
		return err
	case !newSameTermPredicate(replacement)(d.partitionFields[i]):
		if err := (DropField{e.Old}).apply(d); err != nil {
			return err
		}
		return AddField{e.New, e.Name}.apply(d)
	case e.Name == "" || e.Name == d.partitionFields[i].Name:
		return nil
	}
	return d.renameField(i, e.Name)
}

// findField returns the index of the draft's field that term describes or names.
func (d *draft) findField(term Term) (int, error) {
	if err := d.checkTransformsKnown(); err != nil {
		return 0, err
	}
	if field, _, err := bindTerm(d.columns, term); err == nil {
		if i := slices.IndexFunc(d.partitionFields, newSameTermPredicate(field)); i >= 0 {
			return i, nil
		}
	}
	_, isIdentity := term.Transform.(iceberg.IdentityTransform)
	name, canMatchName := term.Column[0], isIdentity && len(term.Column) == 1
	matchIndex, fieldNames := -1, []string{}
	for i, field := range d.partitionFields {
		if IsVoid(field) && d.formatVersion == 1 {
			continue
		}
		if canMatchName && (field.Name == name || matchIndex < 0 && strings.EqualFold(field.Name, name)) {
			matchIndex = i
		}
		fieldNames = append(fieldNames, QuoteName(field.Name))
	}
	switch {
	case matchIndex >= 0:
		return matchIndex, nil
	case len(fieldNames) == 0:
		return 0, errkind.Invalid.Errorf("there is no partition field %s: the table is not partitioned", term)
	}
	return 0, errkind.Invalid.Errorf("there is no partition field %s; expected one of %s", term, strings.Join(fieldNames, ", "))
}

func (d *draft) checkTransformsKnown() error {
	for _, field := range d.partitionFields {
		if transform, isUnknown := partition.GetTransform(field).(iceberg.UnknownTransform); isUnknown {
			return errkind.Unsupported.Errorf("cannot change a spec whose field %s has the unknown transform %s",
				QuoteName(field.Name), transform)
		}
	}
	return nil
}

// bindTerm returns term as a field without id or name, and its source column.
func bindTerm(columns *schemaNode, term Term) (iceberg.PartitionField, *schemaNode, error) {
	source, err := findTermSource(columns, term, "partition")
	if err != nil {
		return iceberg.PartitionField{}, nil, err
	}
	return iceberg.PartitionField{SourceIDs: []int{source.ID}, Transform: term.Transform}, source, nil
}

// findTermSource returns the column of term, if the transform applies to it. verb is "partition" or "sort".
func findTermSource(columns *schemaNode, term Term, verb string) (*schemaNode, error) {
	source, err := columns.findDescendant(term.Column)
	switch {
	case err != nil:
		return nil, err
	case source.isInCollection():
		return nil, errkind.Invalid.Errorf("cannot %s by %s, which is inside a list or map", verb, source.getPath())
	case len(source.children) > 0 || !term.Transform.CanTransform(source.Type):
		return nil, errkind.Invalid.Errorf("cannot %s by %s: the type of %s is %s",
			verb, term, source.getPath(), FormatType(source.toField().Type))
	}
	return source, nil
}

func newSameTermPredicate(field iceberg.PartitionField) func(iceberg.PartitionField) bool {
	return func(other iceberg.PartitionField) bool {
		return slices.Equal(field.SourceIDs, other.SourceIDs) && field.Transform.Equals(other.Transform)
	}
}

// IsVoid reports whether field has the void transform, which replaces a dropped field in a v1 spec.
func IsVoid(field iceberg.PartitionField) bool {
	_, void := field.Transform.(iceberg.VoidTransform)
	return void
}

// formatDefaultName follows Java, which includes the bucket count or width for an added field, but not at table creation.
func formatDefaultName(source *schemaNode, transform iceberg.Transform, withArgument bool) string {
	suffix, argument := transform.String(), 0
	switch t := transform.(type) {
	case iceberg.IdentityTransform:
		return source.getFullName()
	case iceberg.BucketTransform:
		suffix, argument = "bucket", t.NumBuckets
	case iceberg.TruncateTransform:
		suffix, argument = "trunc", t.Width
	}
	if withArgument && argument > 0 {
		return fmt.Sprintf("%s_%s_%d", source.getFullName(), suffix, argument)
	}
	return source.getFullName() + "_" + suffix
}
