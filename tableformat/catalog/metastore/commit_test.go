package metastore

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/catalog"
	"icefs/tableformat/metadata"
	_ "icefs/tableformat/storage/local"
	"icefs/test/must"
)

// fakeClient stores one table, and can lose the request or the response of its next swap.
type fakeClient struct {
	Client
	warehouse, metadataLocation string
	isUnavailable               bool
	// loseResponse, if set, runs instead of the next swap, which then fails with an unknown state.
	loseResponse func(swap func())
	// mutationErr is returned by every mutation, after it has been applied.
	mutationErr error
	// afterSwap, if set, runs between a swap and its response.
	afterSwap func()
}

var errUnavailable = retry.MarkTransient(io.EOF)

func (o *fakeClient) ListNamespaces(context.Context, catalog.Name) ([]string, error) { return nil, nil }

func (o *fakeClient) GetNamespaceLocation(context.Context, catalog.Name) (string, error) {
	return o.warehouse, nil
}

func (o *fakeClient) GetMetadataLocation(context.Context, catalog.Name) (string, error) {
	if o.isUnavailable {
		return "", errUnavailable
	}
	return o.metadataLocation, nil
}

func (o *fakeClient) InsertTable(_ context.Context, _ catalog.Name, first *metadata.Version) error {
	o.metadataLocation = first.Location
	return o.mutationErr
}

func (o *fakeClient) SwapMetadataLocation(_ context.Context, _ catalog.Name, base, next *metadata.Version) error {
	switch failure := o.loseResponse; {
	case failure != nil:
		o.loseResponse = nil
		failure(func() { o.metadataLocation = next.Location })
		return errkind.CommitStateUnknown.Errorf("%w", errUnavailable)
	case o.isUnavailable:
		return errUnavailable
	case o.metadataLocation != base.Location:
		return errkind.Conflict
	}
	o.metadataLocation = next.Location
	if o.afterSwap != nil {
		o.afterSwap()
	}
	return o.mutationErr
}

func TestErrorAfterAppliedChangeIsSuccess(t *testing.T) {
	ctx, name := t.Context(), catalog.Name{"db", "t"}
	client := &fakeClient{warehouse: t.TempDir(), mutationErr: errkind.Exists}
	cat, err := Open(ctx, catalog.Config{Warehouse: client.warehouse}, "test", func(context.Context, string) (Client, error) { return client, nil })
	if err != nil {
		t.Fatal(err)
	}
	first, err := cat.Create(ctx, name, metadata.TableDefinition{Schema: iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int32})})
	if err != nil {
		t.Fatal(err)
	}
	client.mutationErr = errkind.AccessDenied
	if _, err := cat.Commit(ctx, name, first, nil, []table.Update{table.NewSetPropertiesUpdate(iceberg.Properties{"a": "b"})}); err != nil {
		t.Error(err)
	}
	if _, err := cat.Load(ctx, name, nil); err != nil {
		t.Error(err)
	}
}

func TestUnverifiableErrorDeletesNothing(t *testing.T) {
	for _, failure := range []string{"the server becomes unavailable", "the caller is interrupted"} {
		t.Run(failure, func(t *testing.T) {
			name, client := catalog.Name{"db", "t"}, &fakeClient{warehouse: t.TempDir()}
			config := catalog.Config{Warehouse: client.warehouse, Properties: map[string]string{retry.MaxRetryDurationProperty: "1ms"}}
			cat, err := Open(t.Context(), config, "test", func(context.Context, string) (Client, error) { return client, nil })
			if err != nil {
				t.Fatal(err)
			}
			first, err := cat.Create(t.Context(), name, metadata.TableDefinition{Schema: iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int32})})
			if err != nil {
				t.Fatal(err)
			}
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			client.mutationErr, client.afterSwap = errkind.AccessDenied, interrupt
			if failure == "the server becomes unavailable" {
				client.afterSwap = func() { client.isUnavailable = true }
			}
			_, err = cat.Commit(ctx, name, first, nil, []table.Update{table.NewSetPropertiesUpdate(iceberg.Properties{"a": "b"})})
			if !errors.Is(err, errkind.CommitStateUnknown) {
				t.Errorf("got %v", err)
			}
			client.isUnavailable = false
			if _, err := cat.Load(t.Context(), name, nil); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestErrorWithTruncatedLogIsUnknown(t *testing.T) {
	ctx, name := t.Context(), catalog.Name{"db", "t"}
	client := &fakeClient{warehouse: t.TempDir()}
	cat := must.Get(Open(ctx, catalog.Config{Warehouse: client.warehouse}, "test", func(context.Context, string) (Client, error) { return client, nil }))
	first := must.Get(cat.Create(ctx, name, metadata.TableDefinition{
		Schema:     iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int32}),
		Properties: iceberg.Properties{metadata.MaxLogBytesProperty: "1"},
	}))
	updates := []table.Update{table.NewSetPropertiesUpdate(iceberg.Properties{"a": "b"})}
	client.afterSwap = func() {
		client.afterSwap = nil
		for range 12 {
			must.Get(cat.Commit(ctx, name, must.Get(cat.Load(ctx, name, nil)), nil, updates))
		}
		client.mutationErr = errkind.AccessDenied
	}
	if _, err := cat.Commit(ctx, name, first, nil, updates); !errors.Is(err, errkind.CommitStateUnknown) {
		t.Errorf("got %v, expected errkind.CommitStateUnknown", err)
	}
}

func TestLostResponseIsResolvedBeforeCleanup(t *testing.T) {
	for name, c := range map[string]struct {
		isApplied, staysUnavailable bool
		concurrentCommits           int // commits by other writers before the client gets an error
		expectedErr                 error
	}{
		"applied":                          {isApplied: true},
		"applied and no longer in the log": {isApplied: true, concurrentCommits: 7},
		"not applied":                      {},
		"not applied, with later commits":  {concurrentCommits: 7, expectedErr: errkind.Conflict},
		"applied, server unavailable":      {isApplied: true, staysUnavailable: true, expectedErr: errkind.CommitStateUnknown},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, name := t.Context(), catalog.Name{"db", "t"}
			client := &fakeClient{warehouse: t.TempDir()}
			config := catalog.Config{Warehouse: client.warehouse}
			if c.staysUnavailable {
				config.Properties = map[string]string{retry.MaxRetryDurationProperty: "1ms"}
			}
			cat, err := Open(ctx, config, "test", func(context.Context, string) (Client, error) { return client, nil })
			if err != nil {
				t.Fatal(err)
			}
			set := func(key string) error {
				base, err := cat.Load(ctx, name, nil)
				if err == nil {
					_, err = cat.Commit(ctx, name, base, nil, []table.Update{table.NewSetPropertiesUpdate(iceberg.Properties{key: "set"})})
				}
				return err
			}
			_, err = cat.Create(ctx, name, metadata.TableDefinition{
				Schema:     iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int32}),
				Properties: iceberg.Properties{table.MetadataPreviousVersionsMaxKey: "2", table.MetadataDeleteAfterCommitEnabledKey: "false"},
			})
			if err != nil {
				t.Fatal(err)
			}
			client.loseResponse = func(swap func()) {
				if c.isApplied {
					swap()
				}
				for range c.concurrentCommits {
					if err := set("theirs"); err != nil {
						t.Error(err)
					}
				}
				client.isUnavailable = c.staysUnavailable
			}
			if err := set("ours"); !errors.Is(err, c.expectedErr) || c.expectedErr == errkind.Conflict && errors.Is(err, errkind.CommitStateUnknown) {
				t.Fatalf("got %v, expected %v", err, c.expectedErr)
			}

			client.isUnavailable = false
			current, err := cat.Load(ctx, name, nil)
			if err != nil {
				t.Fatal(err)
			}
			committed, expectedFileCount := c.expectedErr != errkind.Conflict, 1+c.concurrentCommits
			if committed {
				expectedFileCount++
			}
			files, _ := os.ReadDir(filepath.Dir(current.Location))
			if _, set := current.Metadata.Properties()["ours"]; set != committed || len(files) != expectedFileCount {
				t.Errorf("committed: %t, with %d metadata files, expected %d", set, len(files), expectedFileCount)
			}
		})
	}
}
