package hive

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/thrift/lib/go/thrift"
	hms "github.com/beltran/gohive/hive_metastore"
	"github.com/stretchr/testify/require"

	"icefs/tableformat/base/retry"
	"icefs/tableformat/catalog"
	"icefs/tableformat/metadata"
)

// slowMetastore responds immediately to every call except alter_table, which lasts 200 heartbeats.
type slowMetastore struct {
	hms.ThriftHiveMetastore
	table                *hms.Table
	heartbeatCount       atomic.Int32
	isUnlocked           atomic.Bool
	isAlteredWithoutLock atomic.Bool
}

func (*slowMetastore) SetUgi(context.Context, string, []string) ([]string, error) { return nil, nil }

func (*slowMetastore) Lock(context.Context, *hms.LockRequest) (*hms.LockResponse, error) {
	return &hms.LockResponse{Lockid: 1, State: hms.LockState_ACQUIRED}, nil
}

func (s *slowMetastore) Heartbeat(context.Context, *hms.HeartbeatRequest) error {
	s.heartbeatCount.Add(1)
	return nil
}

func (s *slowMetastore) Unlock(context.Context, *hms.UnlockRequest) error {
	s.isUnlocked.Store(true)
	return nil
}

func (s *slowMetastore) GetTableReq(context.Context, *hms.GetTableRequest) (*hms.GetTableResult_, error) {
	return &hms.GetTableResult_{Table: s.table}, nil
}

func (s *slowMetastore) AlterTableWithEnvironmentContext(context.Context, string, string, *hms.Table, *hms.EnvironmentContext) error {
	for s.heartbeatCount.Load() < 200 && !s.isUnlocked.Load() {
		time.Sleep(time.Millisecond)
	}
	s.isAlteredWithoutLock.Store(s.isUnlocked.Load())
	return nil
}

func TestLockIsHeldDuringSlowAlterTable(t *testing.T) {
	name := catalog.Name{"db", "t"}
	m, err := metadata.New("/t", metadata.TableDefinition{Schema: iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int32})})
	require.NoError(t, err)
	base, next := &metadata.Version{Location: "base", Metadata: m}, &metadata.Version{Location: "next", Metadata: m}

	slow := &slowMetastore{table: tableOptions{}.newTable(name, "me", base)}
	socket, err := thrift.NewTServerSocket("127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, socket.Listen())
	server := thrift.NewTSimpleServer2(hms.NewThriftHiveMetastoreProcessor(slow), socket)
	go func() { _ = server.Serve() }() // it ends with Stop

	p := newClientPool("me", socket.Addr().String())
	store := &metastoreClient{pool: p, lockManager: newLockManager(p), isLockEnabled: true}
	store.lockManager.heartbeatInterval = 10 * time.Millisecond
	policy, err := retry.NewPolicy(map[string]string{retry.TimeoutProperty: "1s"})
	require.NoError(t, err)
	err = policy.Do(retry.WithSingleAttempt(t.Context()), func(ctx context.Context) error { return store.SwapMetadataLocation(ctx, name, base, next) })
	require.NoError(t, store.Close())
	require.NoError(t, server.Stop())
	require.False(t, slow.isAlteredWithoutLock.Load(), "the change was made without the lock")
	require.NoError(t, err)
}
