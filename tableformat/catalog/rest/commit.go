package rest

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"

	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/metadata"
)

// postWithRetry sends a mutation, with retries, so the mutation must fail if it is applied twice. isStateUnknown reports
// whether a failed attempt may have been applied.
func (c *restCatalog) postWithRetry(ctx context.Context, requestURL string, body []byte) (responseBody []byte, isStateUnknown bool, err error) {
	err = c.policy.Do(ctx, func(ctx context.Context) (err error) {
		responseBody, err = c.client.sendRequest(ctx, request{method: http.MethodPost, url: requestURL, body: body})
		isStateUnknown = isStateUnknown || mayBeApplied(err)
		return err
	})
	return responseBody, isStateUnknown, catalog.AddServiceName(c.serviceName, err)
}

func (c *restCatalog) Commit(ctx context.Context, name catalog.Name, base *metadata.Version,
	requirements []table.Requirement, updates []table.Update) (*metadata.Version, error) {
	expected, err := metadata.ApplyUpdates(base, requirements, updates)
	if err != nil {
		return nil, err
	}
	errConflict := catalog.NewCommitConflictError(name)
	isExpiry := slices.ContainsFunc(updates, func(u table.Update) bool { return u.Action() == table.UpdateRemoveSnapshots })
	if isExpiry {
		// No requirement can assert that there is no new tag, and the server would drop such a tag with its snapshot.
		current, err := c.Load(ctx, name, base)
		if err != nil {
			return nil, err
		}
		if !maps.EqualFunc(maps.Collect(current.Metadata.Refs()), maps.Collect(base.Metadata.Refs()), hasSameSnapshot) {
			return nil, errConflict
		}
	}
	type identifier struct {
		Namespace catalog.Name `json:"namespace"`
		Name      string       `json:"name"`
	}
	body, err := json.Marshal(struct {
		Identifier   identifier          `json:"identifier"`
		Requirements []table.Requirement `json:"requirements"`
		Updates      []table.Update      `json:"updates"`
	}{identifier{name.Parent(), name.Base()}, buildRequirements(base.Metadata, expected, isExpiry), append([]table.Update{}, updates...)})
	if err != nil {
		return nil, err
	}

	responseBody, isStateUnknown, err := c.postWithRetry(ctx, c.getTableURL(name), body)
	if err == nil {
		var next *metadata.Version
		if next, err = parseCommitResponse(name, base, responseBody); err == nil {
			return next, nil
		}
		isStateUnknown = true
	}
	isConflict := getStatus(err) == http.StatusConflict
	if isStateUnknown {
		current, loadErr := c.Load(ctx, name, base)
		if loadErr == nil && containsChange(current.Metadata, base.Metadata, expected) {
			return current, nil
		}
		// Once the requirements fail, no earlier attempt can still be applied. That none was is provable only if the commit
		// adds a snapshot and no snapshot has expired since base.
		if loadErr != nil || !isConflict ||
			len(listMissingSnapshots(base.Metadata, expected)) == 0 || len(listMissingSnapshots(current.Metadata, base.Metadata)) > 0 {
			return nil, errkind.CommitStateUnknown.Errorf("the change to %s may or may not have been committed: %v", name, err)
		}
	}
	if isConflict || getStatus(err) == http.StatusBadRequest && c.hasSequenceConflict(ctx, name, base) {
		return nil, errConflict
	}
	return nil, err
}

// hasSequenceConflict reports whether a staged snapshot or a new branch has used the sequence number or the row ids that
// follow base. No requirement covers that, and Java's server responds with status 400.
func (c *restCatalog) hasSequenceConflict(ctx context.Context, name catalog.Name, base *metadata.Version) bool {
	current, err := c.Load(ctx, name, base)
	return err == nil && current.Metadata.LastSequenceNumber() != base.Metadata.LastSequenceNumber()
}

func parseCommitResponse(name catalog.Name, base *metadata.Version, responseBody []byte) (*metadata.Version, error) {
	result, err := decodeResponse[loadResult](responseBody)
	if err != nil {
		return nil, err
	}
	m, err := result.parseMetadata(name, base)
	if err != nil {
		return nil, err
	}
	return metadata.NewVersion(base.Storage, result.Location, m), nil
}

// buildRequirements asserts that the table is still at base, as far as the protocol can express it. The caller's
// requirements hold for base, so these imply them.
func buildRequirements(base, next table.Metadata, allRefs bool) []table.Requirement {
	requirements := []table.Requirement{
		table.AssertTableUUID(base.TableUUID()),
		table.AssertCurrentSchemaID(base.CurrentSchema().ID),
		table.AssertLastAssignedFieldID(base.LastColumnID()),
		table.AssertDefaultSpecID(base.DefaultPartitionSpec()),
		table.AssertDefaultSortOrderID(base.DefaultSortOrder()),
	}
	if last := base.LastPartitionSpecID(); last != nil {
		requirements = append(requirements, table.AssertLastAssignedPartitionID(*last))
	}
	before := maps.Collect(base.Refs())
	names := append(listChangedRefs(base, next), table.MainBranch)
	// A commit to any branch takes the next sequence number, which Java does not check for a snapshot without a parent.
	for name, ref := range before {
		if allRefs || ref.SnapshotRefType == table.BranchRef {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		var target *int64
		if ref, ok := before[name]; ok {
			target = &ref.SnapshotID
		}
		requirements = append(requirements, table.AssertRefSnapshotID(name, target))
	}
	return requirements
}

func hasSameSnapshot(a, b table.SnapshotRef) bool { return a.SnapshotID == b.SnapshotID }

func listChangedRefs(before, after table.Metadata) []string {
	return listChangedKeys(maps.Collect(before.Refs()), maps.Collect(after.Refs()), func(a, b table.SnapshotRef) bool { return a.Equals(b) })
}

func listChangedProperties(before, after table.Metadata) []string {
	return listChangedKeys(before.Properties(), after.Properties(), func(a, b string) bool { return a == b })
}

// listChangedKeys may return a key twice.
func listChangedKeys[V any](before, after map[string]V, isEqual func(a, b V) bool) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	return slices.DeleteFunc(keys, func(key string) bool {
		old, wasPresent := before[key]
		value, isPresent := after[key]
		return wasPresent && isPresent && isEqual(old, value)
	})
}

// listMissingSnapshots returns the ids of the snapshots that are in other and not in m.
func listMissingSnapshots(m, other table.Metadata) (ids []int64) {
	for _, snapshot := range other.Snapshots() {
		if m.SnapshotByID(snapshot.SnapshotID) == nil {
			ids = append(ids, snapshot.SnapshotID)
		}
	}
	return ids
}

func hasSameDefinition(a, b table.Metadata) bool {
	spec := a.PartitionSpec()
	return a.Version() == b.Version() && a.CurrentSchema().Equals(b.CurrentSchema()) && spec.Equals(b.PartitionSpec()) &&
		a.SortOrder().Equals(b.SortOrder())
}

// containsChange reports whether current has the change that leads from base to expected.
func containsChange(current, base, expected table.Metadata) bool {
	if added := listMissingSnapshots(base, expected); len(added) > 0 {
		return current.SnapshotByID(added[0]) != nil
	}
	intersects := func(a, b []string) bool {
		return slices.ContainsFunc(a, func(key string) bool { return slices.Contains(b, key) })
	}
	return current.TableUUID() == base.TableUUID() && hasSameDefinition(current, expected) &&
		!intersects(listChangedRefs(base, expected), listChangedRefs(current, expected)) &&
		!intersects(listChangedProperties(base, expected), listChangedProperties(current, expected)) &&
		!slices.ContainsFunc(listMissingSnapshots(expected, base), func(id int64) bool { return current.SnapshotByID(id) != nil })
}
