package netns

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Do runs f on a thread that is on h, and returns its error. Sockets that f
// opens stay on h. Goroutines that f starts are not on h, and /sys is not h's:
// code that needs either must run through Command.
func (h *Host) Do(f func() error) error {
	var group errgroup.Group
	group.Go(func() error {
		// The thread stays locked, and so is discarded, unless it gets back home.
		runtime.LockOSThread()
		home, err := os.Open("/proc/thread-self/ns/net")
		if err != nil {
			return err
		}
		defer home.Close()
		target, err := os.Open("/var/run/netns/" + h.Name)
		if err != nil {
			return err
		}
		defer target.Close()
		if err := unix.Setns(int(target.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("enter namespace %s: %w", h.Name, err)
		}
		defer func() {
			if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
				runtime.UnlockOSThread()
			}
		}()
		return f()
	})
	return group.Wait()
}
