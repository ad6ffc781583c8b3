package backends

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/catalog"
	"icefs/tableformat/evolve"
	"icefs/tableformat/metadata"
	"icefs/tableformat/storage"
	"icefs/test/must"
)

func TestCatalogConformance(t *testing.T) {
	for target, config := range listCatalogTargets(t) {
		t.Run(target, func(t *testing.T) {
			firstClient, secondClient := openCatalog(t, config), openCatalog(t, config)
			for name, test := range map[string]func(catalogFixture){
				"namespace life cycle":             catalogFixture.testNamespaceLifecycle,
				"nested namespaces":                catalogFixture.testNestedNamespaces,
				"missing names":                    catalogFixture.testMissingNames,
				"tables keep their definition":     catalogFixture.testDefinitionRoundTrip,
				"concurrent create":                catalogFixture.testConcurrentCreate,
				"a stale commit is a conflict":     catalogFixture.testStaleCommit,
				"concurrent commits":               catalogFixture.testConcurrentCommits,
				"columns can be dropped":           catalogFixture.testDropColumns,
				"a new table is not the old one":   catalogFixture.testRecreatedTable,
				"rename":                           catalogFixture.testRename,
				"sort order and identifier fields": catalogFixture.testSortOrderAndIdentifierFields,
			} {
				t.Run(name, func(t *testing.T) { test(newCatalogFixture(t, firstClient, secondClient)) })
			}
		})
	}
}

func openCatalog(t *testing.T, config catalog.Config) catalog.Catalog {
	t.Helper()
	c, err := catalog.Open(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

// catalogFixture is a new namespace for one test, with two catalog clients.
type catalogFixture struct {
	*testing.T
	catalog.Catalog
	secondClient catalog.Catalog
	ctx          context.Context
	name, table  catalog.Name
}

func newCatalogFixture(t *testing.T, firstClient, secondClient catalog.Catalog) catalogFixture {
	name := catalog.Name{newUniqueName()}
	require.NoError(t, firstClient.CreateNamespace(t.Context(), name))
	t.Cleanup(func() {
		// Its snapshots have no files, which would stop a purge of any table on a shared server.
		if err := firstClient.Drop(context.Background(), name.Child("t"), true); !errors.Is(err, errkind.NotFound) {
			require.NoError(t, err)
		}
	})
	return catalogFixture{T: t, Catalog: firstClient, secondClient: secondClient, ctx: t.Context(), name: name, table: name.Child("t")}
}

var testDefinition = metadata.TableDefinition{
	Schema: iceberg.NewSchema(0,
		iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int64, Required: true},
		iceberg.NestedField{ID: 2, Name: "tags", Type: &iceberg.ListType{ElementID: 4, Element: iceberg.DecimalTypeOf(9, 2)}},
		iceberg.NestedField{ID: 3, Name: "at", Type: iceberg.PrimitiveTypes.TimestampTz}),
	Spec:       iceberg.NewPartitionSpec(iceberg.PartitionField{SourceIDs: []int{3}, FieldID: 1000, Name: "at_day", Transform: iceberg.DayTransform{}}),
	Properties: iceberg.Properties{"note": "it's 地"},
}

func (n catalogFixture) createTable() *metadata.Version {
	n.Helper()
	version, err := n.Create(n.ctx, n.table, testDefinition)
	require.NoError(n, err)
	return version
}

func (n catalogFixture) loadTable(knownVersion *metadata.Version) *metadata.Version {
	n.Helper()
	version, err := n.secondClient.Load(n.ctx, n.table, knownVersion)
	require.NoError(n, err)
	return version
}

func (n catalogFixture) expectListed(list func(context.Context, catalog.Name) ([]string, error), expected ...string) {
	n.Helper()
	got, err := list(n.ctx, n.name)
	require.NoError(n, err)
	expectEqual(n, got, expected)
}

// appendSnapshot commits a snapshot whose manifest list is never read.
func appendSnapshot(ctx context.Context, c catalog.Catalog, name catalog.Name, base *metadata.Version) (*metadata.Version, error) {
	snapshot := &table.Snapshot{
		SnapshotID: rand.Int64(), SequenceNumber: base.Metadata.LastSequenceNumber() + 1, TimestampMs: time.Now().UnixMilli(),
		ManifestList: storage.Join(base.Metadata.Location(), "metadata", "snap.avro"), Summary: &table.Summary{Operation: table.OpAppend},
	}
	if parent := base.Metadata.CurrentSnapshot(); parent != nil {
		snapshot.ParentSnapshotID = &parent.SnapshotID
	}
	return c.Commit(ctx, name, base, []table.Requirement{table.AssertRefSnapshotID(table.MainBranch, snapshot.ParentSnapshotID)}, []table.Update{
		table.NewAddSnapshotUpdate(snapshot), table.NewSetSnapshotRefUpdate(table.MainBranch, snapshot.SnapshotID, table.BranchRef, 0, 0, 0),
	})
}

func (n catalogFixture) testNamespaceLifecycle() {
	expectPresence := func(expected bool) {
		n.Helper()
		all, err := n.secondClient.ListNamespaces(n.ctx, nil)
		require.NoError(n, err)
		has, err := n.secondClient.HasNamespace(n.ctx, n.name)
		if require.NoError(n, err); has != expected || slices.Contains(all, n.name[0]) != expected {
			n.Fatalf("HasNamespace is %t and the listing is %q, expected presence %t", has, all, expected)
		}
	}
	expectPresence(true)
	expectError(n, n.secondClient.CreateNamespace(n.ctx, n.name), errkind.Exists)
	n.createTable()
	expectError(n, n.DropNamespace(n.ctx, n.name), errkind.NotEmpty)
	require.NoError(n, n.Drop(n.ctx, n.table, true))
	require.NoError(n, n.DropNamespace(n.ctx, n.name))
	expectPresence(false)
	expectError(n, n.DropNamespace(n.ctx, n.name), errkind.NotFound)
}

func (n catalogFixture) testNestedNamespaces() {
	inner := n.name.Child("inner")
	if err := n.CreateNamespace(n.ctx, inner); errors.Is(err, errkind.Unsupported) {
		n.expectListed(n.ListNamespaces)
		return
	} else {
		require.NoError(n, err)
	}
	expectError(n, n.DropNamespace(n.ctx, n.name), errkind.NotEmpty)
	n.createTable()
	_, err := n.Create(n.ctx, inner.Child("a+b c"), testDefinition)
	require.NoError(n, err)
	_, err = n.secondClient.Load(n.ctx, inner.Child("a+b c"), nil)
	require.NoError(n, err)
	n.expectListed(n.secondClient.ListNamespaces, "inner")
	n.expectListed(n.secondClient.ListTables, "t")
}

func (n catalogFixture) testMissingNames() {
	n.createTable()
	// Shells and file managers look such names up all the time.
	for _, name := range []string{"absent", ".git", "t@x", "*", "_", "a b", "%74", "it's"} {
		for _, missing := range []catalog.Name{{name}, n.name.Child(name)} {
			_, err := n.Load(n.ctx, missing, nil)
			expectError(n, err, errkind.NotFound)
			if has, err := n.HasNamespace(n.ctx, missing); has || err != nil {
				n.Fatalf("HasNamespace(%q) is %t, %v", missing, has, err)
			}
		}
	}
	_, err := n.ListTables(n.ctx, catalog.Name{"absent"})
	expectError(n, err, errkind.NotFound)
	expectError(n, n.Drop(n.ctx, n.name.Child("absent"), true), errkind.NotFound)
	_, err = n.Create(n.ctx, n.name.Child(".."), testDefinition)
	expectError(n, err, errkind.Invalid)
}

func (n catalogFixture) testDefinitionRoundTrip() {
	for format := 1; format <= 3; format++ {
		d := testDefinition
		d.Properties = iceberg.Properties{"format-version": fmt.Sprint(format), "note": "it's 地"}
		n.table = n.name.Child(fmt.Sprint("v", format))
		created, err := n.Create(n.ctx, n.table, d)
		require.NoError(n, err)
		loaded := n.loadTable(nil)
		m, spec := loaded.Metadata, loaded.Metadata.PartitionSpec()
		if m.Version() != format || !m.CurrentSchema().Equals(d.Schema) || !spec.Equals(d.Spec) || m.Properties()["note"] != "it's 地" ||
			m.TableUUID() != created.Metadata.TableUUID() || loaded.Location != created.Location {
			n.Fatalf("loaded v%d with %s, %s and %v", m.Version(), m.CurrentSchema(), spec, m.Properties())
		}
		if n.loadTable(loaded) != loaded {
			n.Fatal("an unchanged table was loaded anew")
		}
		_, err = loaded.Storage.ReadFile(n.ctx, loaded.Location)
		require.NoError(n, err)
	}
	n.expectListed(n.secondClient.ListTables, "v1", "v2", "v3")
	n.expectListed(n.secondClient.ListNamespaces)
}

func (n catalogFixture) testConcurrentCreate() {
	errs := make([]error, 4)
	versions := make([]*metadata.Version, len(errs))
	var workers sync.WaitGroup
	for i := range errs {
		workers.Go(func() { versions[i], errs[i] = n.Create(n.ctx, n.table, testDefinition) })
	}
	workers.Wait()
	stored := n.loadTable(nil).Metadata.TableUUID()
	for i, err := range errs {
		if err == nil && versions[i].Metadata.TableUUID() != stored {
			n.Fatal("Create succeeded, but its table was replaced")
		}
	}
	if !slices.Contains(errs, nil) {
		n.Fatalf("no Create succeeded: %v", errs)
	}
	_, err := n.secondClient.Create(n.ctx, n.table, testDefinition)
	expectError(n, err, errkind.Exists)
}

func (n catalogFixture) testStaleCommit() {
	base := n.createTable()
	stale := n.loadTable(nil)
	next, err := appendSnapshot(n.ctx, n.Catalog, n.table, base)
	require.NoError(n, err)
	_, err = appendSnapshot(n.ctx, n.secondClient, n.table, stale)
	expectError(n, err, errkind.Conflict)
	current := n.loadTable(stale)
	if current.Location != next.Location || current.Metadata.CurrentSnapshot().SnapshotID != next.Metadata.CurrentSnapshot().SnapshotID {
		n.Fatalf("%s is current, expected %s", current.Location, next.Location)
	}
	_, err = appendSnapshot(n.ctx, n.secondClient, n.table, current)
	require.NoError(n, err)
}

func (n catalogFixture) testConcurrentCommits() {
	const writers, commits = 4, 4
	n.createTable()
	committedIDs := make(chan int64, writers*commits)
	var workers sync.WaitGroup
	for _, c := range slices.Repeat([]catalog.Catalog{n.Catalog, n.secondClient}, writers/2) {
		workers.Go(func() {
			for done := 0; done < commits; {
				version, err := c.Load(n.ctx, n.table, nil)
				if err == nil {
					version, err = appendSnapshot(n.ctx, c, n.table, version)
				}
				if err == nil {
					done++
					committedIDs <- version.Metadata.CurrentSnapshot().SnapshotID
				} else if !errors.Is(err, errkind.Conflict) {
					n.Error(err)
					return
				}
			}
		})
	}
	workers.Wait()
	close(committedIDs)
	m := n.loadTable(nil).Metadata
	for id := range committedIDs {
		if m.SnapshotByID(id) == nil {
			n.Errorf("snapshot %d was acknowledged and is gone", id)
		}
	}
	if len(m.Snapshots()) != writers*commits {
		n.Errorf("%d snapshots, expected %d", len(m.Snapshots()), writers*commits)
	}
}

func (n catalogFixture) testDropColumns() {
	fields := testDefinition.Schema.Fields()
	reducedSchema := iceberg.NewSchema(1, fields[1], fields[2])
	_, err := n.Commit(n.ctx, n.table, n.createTable(), nil, []table.Update{
		table.NewAddSchemaUpdate(reducedSchema), table.NewSetCurrentSchemaUpdate(-1), table.NewRemovePropertiesUpdate([]string{"note"}),
	})
	require.NoError(n, err)
	if m := n.loadTable(nil).Metadata; !m.CurrentSchema().Equals(reducedSchema) || m.Properties()["note"] != "" {
		n.Fatalf("the table has %s and %v", m.CurrentSchema(), m.Properties())
	}
}

func (n catalogFixture) testRecreatedTable() {
	n.createTable()
	old := n.loadTable(nil)
	require.NoError(n, n.Drop(n.ctx, n.table, true))
	_, err := old.Storage.Stat(n.ctx, old.Location)
	expectError(n, err, fs.ErrNotExist)
	_, err = n.secondClient.Load(n.ctx, n.table, old)
	expectError(n, err, errkind.NotFound)
	_, err = appendSnapshot(n.ctx, n.secondClient, n.table, old)
	expectError(n, err, errkind.NotFound)

	recreated := n.createTable()
	if _, err = appendSnapshot(n.ctx, n.secondClient, n.table, old); err == nil {
		n.Fatal("a commit to the dropped table was applied to the new one")
	}
	if got := n.loadTable(old).Metadata; got.TableUUID() != recreated.Metadata.TableUUID() || got.CurrentSnapshot() != nil {
		n.Fatal("the dropped table is still served")
	}
}

func (n catalogFixture) testSortOrderAndIdentifierFields() {
	definition := testDefinition
	definition.Schema = must.Get(evolve.DefineIdentifierFields(definition.Schema, []evolve.Path{{"id"}}))
	byTime := evolve.SortTerm{Term: evolve.Term{Transform: iceberg.HourTransform{}, Column: evolve.Path{"at"}},
		Direction: table.SortDESC, NullOrder: table.NullsFirst}
	definition.SortFields = must.Get(evolve.DefineSortOrder(definition.Schema, []evolve.SortTerm{byTime}))
	must.Get(n.Create(n.ctx, n.table, definition))
	alterTable := func(edits ...evolve.Edit) table.Metadata {
		base := n.loadTable(nil)
		requirements, updates, err := evolve.Plan(base.Metadata, edits)
		require.NoError(n, err)
		must.Get(n.Commit(n.ctx, n.table, base, requirements, updates))
		return n.loadTable(nil).Metadata
	}
	m := n.loadTable(nil).Metadata
	require.Equal(n, []int{1}, m.CurrentSchema().IdentifierFieldIDs)
	require.Equal(n, []evolve.SortTerm{byTime}, evolve.ListSortTerms(m))

	byRank := byTime
	byRank.Term = evolve.Term{Transform: iceberg.IdentityTransform{}, Column: evolve.Path{"rank"}}
	m = alterTable(evolve.AddColumn{Field: iceberg.NestedField{Name: "rank", Type: iceberg.Int32Type{}}},
		evolve.SetSortOrder{Terms: []evolve.SortTerm{byRank}}, evolve.DropIdentifierFields{Columns: []evolve.Path{{"id"}}})
	require.Equal(n, 2, m.DefaultSortOrder())
	require.Empty(n, m.CurrentSchema().IdentifierFieldIDs)
	m = alterTable(evolve.SetSortOrder{Terms: []evolve.SortTerm{byTime}}, evolve.DropColumn{Column: evolve.Path{"rank"}})
	require.Equal(n, 1, m.DefaultSortOrder())
	require.Equal(n, 0, alterTable(evolve.SetSortOrder{}).DefaultSortOrder())
}
