package stage

import "sync"

// Pinning, allocating, mapping and freeing can each take as long as the program's
// kernels run. Progress must go on meanwhile, so they get goroutines of their own.
// Each pool, link and running call has at most one of them at a time.
type offloads struct {
	open int // started, and not yet collected; Close waits for them

	mu       sync.Mutex
	finished []func()
}

// Offload calls work on another goroutine, and then done from a later Poll. done may be nil.
func (s *Stager) Offload(work, done func()) {
	o := &s.offloads
	o.open++
	go func() {
		work()
		o.mu.Lock()
		defer o.mu.Unlock()
		o.finished = append(o.finished, done)
	}()
}

// collect follows up the work that has finished, and reports whether there was any.
func (o *offloads) collect() bool {
	o.mu.Lock()
	finished := o.finished
	o.finished = nil
	o.mu.Unlock()
	for _, done := range finished {
		o.open--
		if done != nil {
			done()
		}
	}
	return len(finished) > 0
}
