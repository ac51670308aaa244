//go:build (amd64 || arm64) && !noasm

package cpu

import "sync/atomic"

// Pause tells the processor that the caller is polling, which frees the core
// for its sibling thread. It takes up to some tens of nanoseconds and does not
// enter the Go scheduler.
func Pause()

// Prefetch starts fetching the cache line of p, and does not wait for it.
//
//go:noescape
func Prefetch(p *byte)

// Publish stores a word after all earlier stores. Unlike an atomic store it does not wait for the
// cache line, so later loads may overtake it until the next atomic store.
//
//go:noescape
func Publish(word *atomic.Uint32, value uint32)
