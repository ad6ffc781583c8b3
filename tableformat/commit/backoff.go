package commit

import (
	"context"
	"math/rand/v2"
	"time"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/base/retry"
	"icefs/tableformat/tablestate"
)

const (
	totalTimeoutProperty = "commit.retry.total-timeout-ms"
	defaultTotalTimeout  = 30 * time.Minute // as in Java
	maxRetryDelay        = 2 * time.Second
	// maxStalledAttempts bounds the consecutive failures during which the table does not change.
	maxStalledAttempts = 20
)

// backoff spaces the attempts of one commit. It ignores Java's limit of four retries: a conflict
// means that the table is making progress, and failing would only leave the retry to the user.
type backoff struct {
	startedAt, attemptStartedAt time.Time
	failureCount, stalledCount  int
	lastBase                    *tablestate.State
}

func newBackoff() *backoff {
	now := time.Now()
	return &backoff{startedAt: now, attemptStartedAt: now}
}

// wait follows an attempt on base that failed with cause. The delay is a multiple of the attempt's
// duration, which suits both a local disk and a remote catalog. It stops growing after three
// conflicts, or the commit with the most conflicts would be the least likely to succeed.
func (b *backoff) wait(ctx context.Context, base *tablestate.State, cause error) error {
	b.failureCount++
	if b.stalledCount++; base != b.lastBase {
		b.lastBase, b.stalledCount = base, 0
	}
	timeoutMs := base.Metadata.Properties().GetInt(totalTimeoutProperty, int(defaultTotalTimeout.Milliseconds()))
	if elapsed := time.Since(b.startedAt); elapsed.Milliseconds() >= int64(timeoutMs) || b.stalledCount >= maxStalledAttempts {
		return errkind.Conflict.Errorf("the commit failed after %d attempts in %s: %w", b.failureCount, elapsed.Round(time.Millisecond), cause)
	}
	maxDelay := max(time.Since(b.attemptStartedAt), time.Millisecond) << (min(b.failureCount-1, 2) + b.stalledCount)
	err := retry.SleepWithJitter(ctx, rand.N(min(maxDelay, maxRetryDelay)))
	b.attemptStartedAt = time.Now()
	return err
}
