package stage

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/goccl/goccl/internal/device"
)

// A driver can grant one GPU access to another's memory on a machine where that access
// corrupts data, as it may under an IOMMU. So each outbox is followed by a known
// pattern, which a peer reads before it trusts the path.

// patternBytes is one page of GPU memory.
const patternBytes = 2 << 20

// patterns is what a Stager keeps to show its pattern and to check those of its peers.
type patterns struct {
	mu   sync.Mutex
	seed uint64 // 0 until the pattern is written
	// queue is made with the Stager. Making its streams later could wait for a Hold, even another
	// rank's, and hold up every launch in the process.
	queue   device.Queue
	landing uintptr
}

// pattern has no period, so bytes from the wrong address differ too.
func pattern(seed uint64) []byte {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], seed)
	b := make([]byte, patternBytes)
	_, _ = rand.NewChaCha8(key).Read(b) // it cannot fail
	return b
}

// ShowPattern implements link.GPU.
func (s *Stager) ShowPattern() (seed uint64, err error) {
	outbox, err := s.Outbox()
	if err != nil {
		return 0, err
	}
	p := &s.patterns
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.seed == 0 {
		seed := rand.Uint64() | 1
		if err := s.Write(outbox.Addr+uintptr(outbox.Len), pattern(seed)); err != nil {
			return 0, err
		}
		p.seed = seed
	}
	return p.seed, nil
}

// CheckPattern implements link.GPU.
func (s *Stager) CheckPattern(addr uintptr, seed uint64) error {
	got, err := s.patterns.fetch(s.Context, addr)
	if err != nil {
		return fmt.Errorf("reading a test pattern from the other GPU: %w", err)
	}
	want := pattern(seed)
	if string(got) == string(want) {
		return nil
	}
	wrong := 0
	for i := range want {
		if got[i] != want[i] {
			wrong++
		}
	}
	return fmt.Errorf("the driver grants peer access, but %d of the %d bytes of a test pattern came back wrong; "+
		"an IOMMU that translates addresses can cause that", wrong, len(want))
}

// fetch reads a pattern as data would be read: by this GPU, into its own memory.
func (p *patterns) fetch(ctx device.Context, addr uintptr) (got []byte, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.landing == 0 {
		if p.landing, err = ctx.Alloc(patternBytes); err != nil {
			return nil, err
		}
	}
	if err := device.Await(p.queue, p.queue.Move(device.Move{Dst: p.landing, Src: addr, Len: patternBytes})); err != nil {
		return nil, err
	}
	got = make([]byte, patternBytes)
	return got, ctx.Read(got, p.landing)
}
