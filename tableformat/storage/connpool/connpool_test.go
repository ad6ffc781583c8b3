package connpool

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

type fakeConn struct{ closeCount atomic.Int32 }

func (c *fakeConn) Close() { c.closeCount.Add(1) }

func TestTakeReturnsTheLatestConnectionAndPutClosesTheExcess(t *testing.T) {
	pool := &Pool[*fakeConn]{MaxIdleCount: 2}
	first, second, excess := &fakeConn{}, &fakeConn{}, &fakeConn{}
	pool.Put(first)
	pool.Put(second)
	pool.Put(excess)
	require.EqualValues(t, 1, excess.closeCount.Load())
	for _, expected := range []*fakeConn{second, first, nil} {
		conn, _ := pool.Take()
		require.Same(t, expected, conn)
	}
	require.Zero(t, first.closeCount.Load()+second.closeCount.Load())
}

func TestFailOverClosesIdleConnectionsAndSelectsTheNextServer(t *testing.T) {
	pool, idle := &Pool[*fakeConn]{MaxIdleCount: 2}, &fakeConn{}
	pool.Put(idle)
	pool.FailOver(3)
	conn, serverIndex := pool.Take()
	require.Nil(t, conn)
	require.Equal(t, 4, serverIndex)
	require.EqualValues(t, 1, idle.closeCount.Load())
}

func TestClosedPoolKeepsNoConnection(t *testing.T) {
	pool, idle, inUse := &Pool[*fakeConn]{MaxIdleCount: 2}, &fakeConn{}, &fakeConn{}
	pool.Put(idle)
	pool.Close()
	pool.Put(inUse)
	require.EqualValues(t, 1, idle.closeCount.Load())
	require.EqualValues(t, 1, inUse.closeCount.Load())
}

func TestIdleTimeoutClosesOnlyIdleConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, idle, inUse := &Pool[*fakeConn]{MaxIdleCount: 2, IdleTimeout: time.Minute}, &fakeConn{}, &fakeConn{}
		pool.Put(idle)
		pool.Put(inUse)
		pool.Take()
		time.Sleep(time.Hour)
		require.EqualValues(t, 1, idle.closeCount.Load())
		require.Zero(t, inUse.closeCount.Load())
		conn, _ := pool.Take()
		require.Nil(t, conn)
	})
}
