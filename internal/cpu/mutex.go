package cpu

import (
	"sync"
	"sync/atomic"
)

// lockSpins is how many pauses a goroutine waits for a Mutex before it sleeps: some tens of
// microseconds, which is about what waking it would cost.
const lockSpins = 512

// A Mutex is a lock that a polling loop holds for most of the time. With a sync.Mutex, others
// would go to sleep, and find on waking that the loop has it again, for up to a millisecond.
type Mutex struct {
	mu       sync.Mutex
	spinning atomic.Int32
}

// Lock takes m.
func (m *Mutex) Lock() {
	if !m.mu.TryLock() {
		m.contend()
	}
}

func (m *Mutex) contend() {
	m.spinning.Add(1)
	locked := false
	for spins := 0; spins < lockSpins && !locked; spins++ {
		Pause()
		locked = m.mu.TryLock()
	}
	m.spinning.Add(-1)
	if !locked {
		m.mu.Lock()
	}
}

// LockLast is Lock for the polling loop. It lets those who are waiting go first.
func (m *Mutex) LockLast() {
	for spins := 0; spins < lockSpins && m.spinning.Load() > 0; spins++ {
		Pause()
	}
	m.Lock()
}

// IsWanted reports whether a goroutine has just begun to wait for m.
func (m *Mutex) IsWanted() bool { return m.spinning.Load() > 0 }

// Unlock releases m.
func (m *Mutex) Unlock() { m.mu.Unlock() }

// A Gap keeps what a caller writes out of the cache lines that a polling loop reads.
type Gap [64]byte
