package retry

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"icefs/tableformat/base/errkind"
)

// withPolicy runs a test on a simulated clock.
func withPolicy(t *testing.T, test func(t *testing.T, p *Policy)) {
	synctest.Test(t, func(t *testing.T) {
		p, err := NewPolicy(map[string]string{TimeoutProperty: "10s", MaxRetryDurationProperty: "30s"})
		if err != nil {
			t.Fatal(err)
		}
		test(t, p)
	})
}

// countAttempts counts how often a call that always gives err is made.
func countAttempts(ctx context.Context, p *Policy, err error) (n int) {
	_ = p.Do(ctx, func(context.Context) error {
		n++
		return err
	})
	return n
}

func TestOutageIsWaitedForOnceAndThenFailsFast(t *testing.T) {
	withPolicy(t, func(t *testing.T, p *Policy) {
		down, startedAt := MarkTransient(io.EOF), time.Now()
		if n := countAttempts(t.Context(), p, down); n < 10 || time.Since(startedAt).Round(10*time.Second) != 30*time.Second {
			t.Errorf("%d attempts in %s", n, time.Since(startedAt))
		}
		if n := countAttempts(t.Context(), p, down); n != 1 {
			t.Errorf("%d attempts in a known outage", n)
		}
		countAttempts(t.Context(), p, nil)
		if n := countAttempts(t.Context(), p, down); n < 10 {
			t.Errorf("%d attempts in a new outage", n)
		}
	})
}

func TestPermanentErrorsAndSingleAttemptsAreNotRetried(t *testing.T) {
	withPolicy(t, func(t *testing.T, p *Policy) {
		if countAttempts(t.Context(), p, errkind.AccessDenied) != 1 || countAttempts(WithSingleAttempt(t.Context()), p, MarkTransient(io.EOF)) != 1 {
			t.Error("repeated")
		}
	})
}

func blockUntilCancelled(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestIdleCallTimesOutButSlowTransferDoesNot(t *testing.T) {
	withPolicy(t, func(t *testing.T, p *Policy) {
		if err := p.Do(t.Context(), blockUntilCancelled); !IsTransient(err) || errors.Is(err, context.Canceled) {
			t.Errorf("a hung call gave %v", err)
		}
		err := p.Do(t.Context(), func(ctx context.Context) error {
			for range 20 {
				time.Sleep(9 * time.Second)
				ResetIdleTimeout(ctx)
			}
			return ctx.Err()
		})
		if err != nil {
			t.Errorf("a slow call gave %v", err)
		}
	})
}

func TestCallerCanInterrupt(t *testing.T) {
	withPolicy(t, func(t *testing.T, p *Policy) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		startedAt := time.Now()
		if err := p.Do(ctx, blockUntilCancelled); !errors.Is(err, context.Canceled) || time.Since(startedAt) != time.Second {
			t.Errorf("error %v after %s", err, time.Since(startedAt))
		}
	})
}

func TestMutationInfersSuccessOnlyAfterAnAttemptThatMayBeApplied(t *testing.T) {
	errNotSent, errReplyLost := MarkTransient(io.EOF), errkind.CommitStateUnknown.Errorf("%w", MarkTransient(io.EOF))
	for name, c := range map[string]struct {
		results      []error
		isInferred   bool
		expectedKind errkind.Kind
	}{
		"not sent, then not found":             {results: []error{errNotSent, errkind.NotFound}, expectedKind: errkind.NotFound},
		"reply lost, then success":             {results: []error{errReplyLost, nil}},
		"reply lost, not sent, then not found": {results: []error{errReplyLost, errNotSent, errkind.NotFound}, isInferred: true},
		"reply lost, then denied":              {results: []error{errReplyLost, errkind.AccessDenied}, expectedKind: errkind.CommitStateUnknown},
	} {
		withPolicy(t, func(t *testing.T, p *Policy) {
			attemptCount := 0
			isInferred, err := p.DoMutation(t.Context(), errkind.NotFound, func(context.Context) error {
				attemptCount++
				return c.results[attemptCount-1]
			})
			if isInferred != c.isInferred || errkind.GetKind(err) != c.expectedKind || c.expectedKind == "" && err != nil {
				t.Errorf("%s: isInferred is %t, and the error is %v", name, isInferred, err)
			}
		})
	}
}

func TestMutationThatTimesOutMayBeApplied(t *testing.T) {
	withPolicy(t, func(t *testing.T, p *Policy) {
		_, err := p.DoMutation(t.Context(), errkind.NotFound, func(ctx context.Context) error {
			return errkind.CommitStateUnknown.Errorf("%w", blockUntilCancelled(ctx))
		})
		if errkind.GetKind(err) != errkind.CommitStateUnknown {
			t.Errorf("the error is %v, expected errkind.CommitStateUnknown", err)
		}
	})
}
