package commtest_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"testing"

	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/comm/commtest"
)

// standIn takes the place of the *testing.T that a test has and an example lacks.
type standIn struct{ testing.TB }

func (standIn) Helper()                           {}
func (standIn) Context() context.Context          { return context.Background() }
func (standIn) Output() io.Writer                 { return os.Stderr }
func (standIn) Errorf(format string, args ...any) { fmt.Printf(format+"\n", args...) }

func ExampleRun() {
	var t standIn
	commtest.Run(t, 4, func(ctx context.Context, c *comm.Comm) error {
		total := []int{c.Rank()}
		if err := comm.Reduce(ctx, c, total, total, comm.Sum, 0); err != nil {
			return err
		}
		if c.Rank() == 0 {
			fmt.Println(total)
		}
		return nil
	})
	// Output: [6]
}
