package hive

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	hms "github.com/beltran/gohive/hive_metastore"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/catalog"
)

const (
	// lockTimeout equals Java's default.
	lockTimeout       = 3 * time.Minute
	heartbeatInterval = 5 * time.Second
	// staleLockCheckDelay is how long a waiter waits before it looks for the locks of dead processes. The delay then
	// doubles, since listing locks contends with acquiring them in the metastore's database.
	staleLockCheckDelay   = 10 * time.Second
	backgroundCallTimeout = 5 * time.Second
	// releaseRetryTimeout is long because a lock survives a restart of the metastore, and blocks every writer until it times
	// out there.
	releaseRetryTimeout = time.Hour
)

// lockManager takes the metastore's exclusive table locks.
type lockManager struct {
	pool *clientPool
	host string
	// agentPrefix identifies this boot and PID namespace, within which an agent name's process id is meaningful.
	agentPrefix       string
	heartbeatInterval time.Duration

	backgroundCtx context.Context
	cancel        context.CancelFunc
	workers       sync.WaitGroup
}

func newLockManager(p *clientPool) *lockManager {
	l := &lockManager{pool: p, heartbeatInterval: heartbeatInterval}
	l.host, _ = os.Hostname()
	bootID, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	pidNamespace, pidNamespaceErr := os.Readlink("/proc/self/ns/pid")
	if bootErr != nil || pidNamespaceErr != nil {
		bootID = []byte(rand.Text())
	}
	sum := sha256.Sum256(append(bootID, pidNamespace...))
	l.agentPrefix = fmt.Sprintf("icefs-%x-", sum[:8])
	l.backgroundCtx, l.cancel = context.WithCancel(context.Background())
	return l
}

func (l *lockManager) close() {
	l.cancel()
	l.workers.Wait()
}

// tableLock is one request for a table's lock. If the response with its id is lost, its unique agent name identifies it.
type tableLock struct {
	*lockManager
	database, table, agent string

	isRequested   bool
	id            int64
	stopHeartbeat context.CancelFunc
}

func (l *lockManager) newLock(name catalog.Name) *tableLock {
	return &tableLock{lockManager: l, database: strings.ToLower(name[0]), table: strings.ToLower(name[1]),
		agent: fmt.Sprintf("%s%d-%s", l.agentPrefix, os.Getpid(), rand.Text()), stopHeartbeat: func() {}}
}

// acquire blocks until the lock is granted. The caller must call release even if acquire fails.
func (l *tableLock) acquire(ctx context.Context) error {
	component := hms.NewLockComponent()
	component.Type, component.Level = hms.LockType_EXCLUSIVE, hms.LockLevel_TABLE
	component.Dbname, component.Tablename = l.database, &l.table
	response, err := callForResult(ctx, l.pool, func(c *thriftClient) (*hms.LockResponse, error) {
		l.isRequested = true
		return c.Lock(ctx, &hms.LockRequest{Component: []*hms.LockComponent{component}, User: l.pool.user, Hostname: l.host, AgentInfo: l.agent})
	})
	if err != nil {
		return fmt.Errorf("cannot lock the table: %w", translateException(err))
	}
	l.id = response.Lockid
	startedAt, staleCheckDelay := time.Now(), staleLockCheckDelay
	for delay := 4 * time.Millisecond; response.State == hms.LockState_WAITING; delay = min(delay*3/2, 250*time.Millisecond) {
		if time.Since(startedAt) > lockTimeout {
			return fmt.Errorf("another writer has held the lock of %s.%s for %s; see SHOW LOCKS", l.database, l.table, lockTimeout)
		}
		if time.Since(startedAt) > staleCheckDelay {
			// A failure only means waiting for the metastore's own timeout.
			_ = l.unlockMatching(ctx, l.isStaleAgent)
			staleCheckDelay *= 2
		}
		if err := retry.SleepWithJitter(ctx, delay); err != nil {
			return err
		}
		// CheckLock counts as a heartbeat.
		response, err = callForResult(ctx, l.pool, func(c *thriftClient) (*hms.LockResponse, error) {
			return c.CheckLock(ctx, &hms.CheckLockRequest{Lockid: l.id})
		})
		if err != nil {
			return translateLockException(err)
		}
	}
	if response.State != hms.LockState_ACQUIRED {
		return retry.MarkTransient(fmt.Errorf("the metastore did not grant the table's lock: %s", response.State))
	}
	l.startHeartbeat(ctx)
	return nil
}

func translateLockException(err error) error {
	if isExceptionType[*hms.NoSuchLockException](err) {
		return retry.MarkTransient(errors.New("the metastore has timed out this mount's lock on the table"))
	}
	return translateException(err)
}

// sendHeartbeat confirms that the lock is still held, and restarts its timeout.
func (l *tableLock) sendHeartbeat(ctx context.Context) error {
	return translateLockException(l.pool.withClient(ctx, func(c *thriftClient) error { return c.Heartbeat(ctx, &hms.HeartbeatRequest{Lockid: &l.id}) }))
}

// startHeartbeat also resets the idle timeout of attemptCtx while the metastore responds. Otherwise a slow alter_table could
// time out, be applied after the lock's release, and overwrite the next writer's commit.
func (l *tableLock) startHeartbeat(attemptCtx context.Context) {
	acquiredAt := time.Now()
	var ctx context.Context
	ctx, l.stopHeartbeat = context.WithCancel(l.backgroundCtx)
	l.workers.Go(func() {
		for retry.SleepWithJitter(ctx, l.heartbeatInterval) == nil {
			// The commit sends a heartbeat of its own before it relies on the lock.
			if callWithTimeout(ctx, l.sendHeartbeat) == nil && time.Since(acquiredAt) < lockTimeout {
				retry.ResetIdleTimeout(attemptCtx)
			}
		}
	})
}

func callWithTimeout(ctx context.Context, call func(context.Context) error) (err error) {
	defer errkind.Recover(&err)
	ctx, cancel := context.WithTimeout(ctx, backgroundCallTimeout)
	defer cancel()
	return call(ctx)
}

// release unlocks synchronously if the metastore responds, and otherwise retries in the background.
func (l *tableLock) release() {
	l.stopHeartbeat()
	if !l.isRequested || l.id != 0 && callWithTimeout(l.backgroundCtx, l.unlockOwn) == nil {
		return
	}
	l.workers.Go(func() {
		ctx, cancel := context.WithTimeout(l.backgroundCtx, releaseRetryTimeout)
		defer cancel()
		// A lock request whose response was lost may be stored after the first ShowLocks, so repeat it.
		for responseCount := 0; responseCount < 3; {
			startedAt := time.Now()
			err := callWithTimeout(ctx, l.unlockOwn)
			if err == nil && l.id != 0 {
				return
			}
			if !retry.IsTransient(err) {
				responseCount++
			}
			// The delay grows with the call's duration, to reduce the load on a slow metastore.
			if retry.SleepWithJitter(ctx, time.Second+4*time.Since(startedAt)) != nil {
				if err != nil {
					slog.Warn("a table's lock is left to the metastore's timeout", "table", l.database+"."+l.table, "error", err)
				}
				return
			}
		}
	})
}

// unlockOwn unlocks by id or, if none was received, by agent name.
func (l *tableLock) unlockOwn(ctx context.Context) error {
	if l.id != 0 {
		return l.unlockByID(ctx, l.id)
	}
	return l.unlockMatching(ctx, func(agent string) bool { return agent == l.agent })
}

func (l *tableLock) unlockByID(ctx context.Context, id int64) error {
	err := l.pool.withClient(ctx, func(c *thriftClient) error { return c.Unlock(ctx, &hms.UnlockRequest{Lockid: id}) })
	if isExceptionType[*hms.NoSuchLockException](err) {
		return nil
	}
	return err
}

// unlockMatching releases the table's locks whose agent matches.
func (l *tableLock) unlockMatching(ctx context.Context, matches func(agent string) bool) error {
	response, err := callForResult(ctx, l.pool, func(c *thriftClient) (*hms.ShowLocksResponse, error) {
		return c.ShowLocks(ctx, &hms.ShowLocksRequest{Dbname: &l.database, Tablename: &l.table})
	})
	if err != nil {
		return err
	}
	for _, other := range response.Locks {
		if matches(other.GetAgentInfo()) {
			err = errors.Join(err, l.unlockByID(ctx, other.Lockid))
		}
	}
	return err
}

// isStaleAgent reports whether an agent was a mount on this machine whose process is gone.
func (l *lockManager) isStaleAgent(agent string) bool {
	rest, isLocal := strings.CutPrefix(agent, l.agentPrefix)
	digits, _, _ := strings.Cut(rest, "-")
	pid, err := strconv.Atoi(digits)
	return isLocal && err == nil && pid > 0 && syscall.Kill(pid, 0) == syscall.ESRCH
}
