package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/goccl/goccl/internal/fault"
)

// A timeoutError is the end of Config.Timeout, as opposed to the caller's context.
// The zero value stands for rank 0's.
type timeoutError struct{ after time.Duration }

func (e timeoutError) Error() string {
	if e.after == 0 {
		return "join timed out on rank 0"
	}
	return fmt.Sprintf("join timed out after %v", e.after)
}

func (e timeoutError) Unwrap() error { return context.DeadlineExceeded }

// A report says what keeps a job from forming, and which rank is first to blame.
type report struct {
	peer int
	text string
}

func (r report) mismatch() error { return fault.Blame(r.peer, fault.ErrMismatch, "%s", r.text) }

func (r report) timedOut(timeout timeoutError) error {
	return fault.Blame(r.peer, fault.ErrPeerLost, "%w: %s", timeout, r.text)
}

// interrupted is the error of a Join whose ctx has ended.
func (r report) interrupted(ctx context.Context) error {
	if timeout, ok := errors.AsType[timeoutError](context.Cause(ctx)); ok {
		return r.timedOut(timeout)
	}
	return fmt.Errorf("%w: %s", ctx.Err(), r.text)
}

// nameRanks writes sorted ranks as "rank 3" or "ranks 1-4, 7".
func nameRanks(ranks []int) string {
	if len(ranks) == 1 {
		return fmt.Sprintf("rank %d", ranks[0])
	}
	const maxRuns = 32
	var runs []string
	for len(ranks) > 0 && len(runs) < maxRuns {
		n := 1
		for n < len(ranks) && ranks[n] == ranks[0]+n {
			n++
		}
		run := fmt.Sprint(ranks[0])
		if n > 1 {
			run += fmt.Sprintf("-%d", ranks[n-1])
		}
		runs, ranks = append(runs, run), ranks[n:]
	}
	text := "ranks " + strings.Join(runs, ", ")
	if len(ranks) > 0 {
		text += fmt.Sprintf(" and %d more", len(ranks))
	}
	return text
}
