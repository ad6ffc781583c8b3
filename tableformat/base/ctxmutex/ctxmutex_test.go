package ctxmutex

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type lockFunc func(context.Context) (unlock func(), err error)

func forEachMutexType(t *testing.T, test func(*testing.T, lockFunc)) {
	t.Run("Mutex", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			var mutex Mutex
			test(t, func(ctx context.Context) (func(), error) { return mutex.Unlock, mutex.Lock(ctx) })
		})
	})
	t.Run("Keyed", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			var keyed Keyed
			_, err := keyed.Lock(t.Context(), "unrelated key")
			require.NoError(t, err)
			test(t, func(ctx context.Context) (func(), error) { return keyed.Lock(ctx, "key") })
		})
	})
}

func TestLockIsExclusive(t *testing.T) {
	forEachMutexType(t, func(t *testing.T, lock lockFunc) {
		var goroutines sync.WaitGroup
		count := 0
		for range 8 {
			goroutines.Go(func() {
				for range 1000 {
					unlock, err := lock(t.Context())
					assert.NoError(t, err)
					count++
					unlock()
				}
			})
		}
		goroutines.Wait()
		assert.Equal(t, 8000, count)
	})
}

func TestCancelledLockReturnsTheCauseAndAcquiresNothing(t *testing.T) {
	forEachMutexType(t, func(t *testing.T, lock lockFunc) {
		unlock, err := lock(t.Context())
		require.NoError(t, err)
		ctx, cancel := context.WithCancelCause(t.Context())
		result := make(chan error, 1)
		go func() {
			_, err := lock(ctx)
			result <- err
		}()
		synctest.Wait()
		require.Empty(t, result)

		cause := errors.New("interrupted")
		cancel(cause)
		assert.Equal(t, cause, <-result)
		unlock()
		_, err = lock(t.Context())
		assert.NoError(t, err)
	})
}
