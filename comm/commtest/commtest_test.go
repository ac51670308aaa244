package commtest_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/comm/commtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A recorder is a test whose failures are only noted.
type recorder struct {
	testing.TB
	deadline time.Time
	failures []string
}

func (r *recorder) Errorf(format string, args ...any) { r.Fatal(fmt.Sprintf(format, args...)) }
func (r *recorder) Fatal(args ...any)                 { r.failures = append(r.failures, fmt.Sprint(args...)) }
func (r *recorder) Deadline() (time.Time, bool)       { return r.deadline, !r.deadline.IsZero() }

func TestEveryRankRunsAndIsClosed(t *testing.T) {
	comms := make([]*comm.Comm, 3)
	commtest.Run(t, 3, func(ctx context.Context, c *comm.Comm) error {
		comms[c.Rank()] = c
		return comm.Barrier(ctx, c)
	})
	for _, c := range comms {
		require.ErrorIs(t, comm.Barrier(t.Context(), c), comm.ErrClosed)
	}
}

func TestAFailingRankFreesTheOthers(t *testing.T) {
	for cause, fail := range map[string]func() error{
		"bad loss":         func() error { return errors.New("bad loss") },
		"panic: boom":      func() error { panic("boom") },
		"goroutine exited": func() error { runtime.Goexit(); return nil },
	} {
		r := &recorder{TB: t}
		commtest.Run(r, 3, func(ctx context.Context, c *comm.Comm) error {
			if c.Rank() == 1 {
				return fail()
			}
			return comm.Barrier(ctx, c)
		})
		require.Len(t, r.failures, 3)
		for rank, failure := range r.failures {
			require.Regexp(t, fmt.Sprintf("^rank %d: .*%s", rank, cause), failure)
		}
	}
}

func TestADeadlockEndsBeforeTheDeadline(t *testing.T) {
	r := &recorder{TB: t, deadline: time.Now().Add(time.Second)}
	commtest.Run(r, 1, func(ctx context.Context, c *comm.Comm) error {
		_, err := comm.Recv(ctx, c, []byte{}, 0, 0)
		return err
	})
	require.Len(t, r.failures, 1)
	require.Regexp(t, "Recv.*deadline exceeded", r.failures[0])
}

func TestNoRanksIsAnError(t *testing.T) {
	for _, n := range []int{0, -1} {
		r := &recorder{TB: t}
		commtest.Run(r, n, nil)
		require.Len(t, r.failures, 1)
		require.Contains(t, r.failures[0], "at least one")
	}
}
