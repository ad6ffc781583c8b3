package metadata

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go/table"
	"github.com/tidwall/gjson"

	"icefs/tableformat/base/errkind"
)

// Parse decodes a metadata file. It reuses the values that are unchanged from known, an earlier version or nil.
func Parse(data []byte, known table.Metadata) (_ table.Metadata, err error) {
	defer errkind.Recover(&err)
	knownDocument, _ := known.(*document)
	m, err := parseDocument(data, cmp.Or(knownDocument, &document{}))
	if err != nil {
		return nil, err // Returning m would give a non-nil interface.
	}
	return m, nil
}

// toDocument converts any implementation of table.Metadata.
func toDocument(m table.Metadata) (*document, error) {
	if doc, ok := m.(*document); ok {
		return doc, nil
	}
	data, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	return parseDocument(data, &document{})
}

func parseDocument(data []byte, known *document) (*document, error) {
	// gjson recurses without a limit, and encoding/json is too slow to run on every version.
	if isNestedTooDeeply(data) || !gjson.ValidBytes(data) {
		return nil, fmt.Errorf("invalid JSON: %w", json.Unmarshal(data, new(json.RawMessage)))
	}
	root := gjson.ParseBytes(data)
	if !root.IsObject() {
		return nil, errors.New("the top-level JSON value is not an object")
	}
	fields := parseObject(root)
	// A missing counter must not default to zero, which would reuse numbers.
	for key, firstVersion := range map[string]int64{"last-updated-ms": 1, "last-sequence-number": 2, "next-row-id": 3} {
		if fields.getValue("format-version").Int() >= firstVersion && fields.getValue(key).Type != gjson.Number {
			return nil, fmt.Errorf("the field %s is missing or not a number", key)
		}
	}
	m := &document{
		lastUpdatedMs:      fields.removeValue("last-updated-ms").Int(),
		lastSequenceNumber: fields.removeValue("last-sequence-number").Int(),
		nextRowID:          fields.removeValue("next-row-id").Int(),
	}
	var snapshotsErr, snapshotLogErr, metadataLogErr error
	m.snapshots, snapshotsErr = parseRawArray(fields.removeValue("snapshots"), known.snapshots)
	m.snapshotLog, snapshotLogErr = parseRawArray(fields.removeValue("snapshot-log"), known.snapshotLog)
	m.metadataLog, metadataLogErr = parseRawArray(fields.removeValue("metadata-log"), known.metadataLog)
	if err := errors.Join(snapshotsErr, snapshotLogErr, metadataLogErr); err != nil {
		return nil, err
	}
	m.snapshotByID = make(map[int64]*rawValue[table.Snapshot], len(m.snapshots))
	for _, snapshot := range m.snapshots {
		if snapshot.value.SequenceNumber > m.lastSequenceNumber {
			return nil, fmt.Errorf("snapshot %d has a sequence-number above last-sequence-number %d", snapshot.value.SnapshotID, m.lastSequenceNumber)
		}
		if snapshot.value.ManifestList == "" && snapshot.value.ManifestLocations == nil {
			return nil, fmt.Errorf("snapshot %d has no manifest list", snapshot.value.SnapshotID)
		}
		m.snapshotByID[snapshot.value.SnapshotID] = snapshot
	}
	if err := m.parseRefs(fields.removeValue("refs"), fields.removeValue("current-snapshot-id")); err != nil {
		return nil, err
	}

	if known.tableConfig != nil && slices.Equal(fields, known.fields) {
		m.tableConfig = known.tableConfig
		return m, nil
	}
	for i, field := range fields {
		fields[i] = jsonMember{strings.Clone(field.key), strings.Clone(field.rawJSON)} // Substrings would keep the whole file in memory.
	}
	var err error
	m.tableConfig, err = known.withFields(fields)
	return m, err
}

// isNestedTooDeeply reports whether JSON nests more deeply than encoding/json allows.
func isNestedTooDeeply(data []byte) bool {
	const limit = 10_000
	depth := 0
	for i := 0; i < len(data) && depth <= limit; i++ {
		switch data[i] {
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		case '"':
			for i++; i < len(data) && data[i] != '"'; i++ {
				if data[i] == '\\' {
					i++
				}
			}
		}
	}
	return depth > limit
}

// parseRawArray decodes an array, taking from known the elements whose text is unchanged.
func parseRawArray[T any](list gjson.Result, known []*rawValue[T]) ([]*rawValue[T], error) {
	if list.Type != gjson.Null && !list.IsArray() {
		return nil, fmt.Errorf("expected a JSON array, found %.40s", list.Raw)
	}
	byText := make(map[string]*rawValue[T], len(known))
	for _, entry := range known {
		byText[entry.rawJSON] = entry
	}
	texts := splitArray(list)
	entries := make([]*rawValue[T], len(texts))
	for i, text := range texts {
		if entries[i] = byText[text]; entries[i] != nil {
			continue
		}
		entry, err := parseRawValue[T](text)
		if err != nil {
			return nil, err
		}
		entries[i] = &entry
	}
	return entries, nil
}

func parseRawValue[T any](text string) (rawValue[T], error) {
	entry := rawValue[T]{rawJSON: strings.Clone(text)}
	err := json.Unmarshal([]byte(text), &entry.value)
	return entry, err
}

func (m *document) parseRefs(refs, current gjson.Result) error {
	m.refs = map[string]rawValue[table.SnapshotRef]{}
	if refs.IsObject() {
		for _, ref := range parseObject(refs) {
			entry, err := parseRawValue[table.SnapshotRef](ref.rawJSON)
			if err != nil {
				return fmt.Errorf("ref %q: %w", ref.key, err)
			}
			m.refs[strings.Clone(ref.key)] = entry
		}
	}
	main, hasMain := m.refs[table.MainBranch]
	hasCurrent := current.Type != gjson.Null && current.Int() != -1
	switch {
	case hasCurrent && !hasMain: // The writer predates refs.
		m.refs[table.MainBranch] = rawValue[table.SnapshotRef]{
			value:   table.SnapshotRef{SnapshotID: current.Int(), SnapshotRefType: table.BranchRef},
			rawJSON: fmt.Sprintf(`{"snapshot-id":%d,"type":"branch"}`, current.Int()),
		}
	case hasMain && (!hasCurrent || main.value.SnapshotID != current.Int()):
		return errors.New("current-snapshot-id differs from the main branch")
	}
	for name, ref := range m.refs {
		if m.snapshotByID[ref.value.SnapshotID] == nil {
			return fmt.Errorf("ref %q refers to snapshot %d, which is not in snapshots", name, ref.value.SnapshotID)
		}
	}
	return nil
}

func (m *document) appendJSON(dst []byte) []byte {
	appendNumber := func(key string, value int64) {
		dst = strconv.AppendInt(append(dst, `,"`+key+`":`...), value, 10)
	}
	dst = m.fields.appendUnclosed(dst)
	appendNumber("last-updated-ms", m.lastUpdatedMs)
	if m.Version() >= 2 {
		appendNumber("last-sequence-number", m.lastSequenceNumber)
	}
	if m.Version() >= 3 {
		appendNumber("next-row-id", m.nextRowID)
	}
	switch current := m.CurrentSnapshot(); {
	case current != nil:
		appendNumber("current-snapshot-id", current.SnapshotID)
	case m.Version() >= 3:
		dst = append(dst, `,"current-snapshot-id":null`...)
	default:
		appendNumber("current-snapshot-id", -1)
	}
	var refs jsonObject
	for _, name := range slices.Sorted(maps.Keys(m.refs)) {
		refs = append(refs, jsonMember{name, m.refs[name].rawJSON})
	}
	dst = append(refs.appendUnclosed(append(dst, `,"refs":`...)), '}')
	dst = appendRawArray(append(dst, `,"snapshots":`...), m.snapshots)
	dst = appendRawArray(append(dst, `,"snapshot-log":`...), m.snapshotLog)
	dst = appendRawArray(append(dst, `,"metadata-log":`...), m.metadataLog)
	return append(dst, '}')
}

func appendRawArray[T any](dst []byte, entries []*rawValue[T]) []byte {
	dst = append(dst, '[')
	for i, entry := range entries {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = append(dst, entry.rawJSON...)
	}
	return append(dst, ']')
}
