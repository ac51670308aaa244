package cpu

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAMutexExcludesThoseWhoSpinAndThoseWhoSleep(t *testing.T) {
	const turns = 2000
	var m Mutex
	var group sync.WaitGroup
	count := 0
	for _, lock := range []func(){m.Lock, m.Lock, m.LockLast} {
		group.Go(func() {
			for turn := range turns {
				lock()
				before := count
				if turn%500 == 0 {
					time.Sleep(time.Millisecond)
				}
				count = before + 1
				m.Unlock()
			}
		})
	}
	group.Wait()
	require.Equal(t, 3*turns, count)
	require.Zero(t, m.spinning.Load())
}
