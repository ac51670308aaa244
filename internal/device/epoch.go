package device

import "sync/atomic"

// An Epoch is a time in which one GPU frees none of the program's buffers. Zero is none.
type Epoch uint64

var lastEpoch atomic.Uint64

// NewEpoch returns an Epoch that no GPU has had before.
func NewEpoch() Epoch { return Epoch(lastEpoch.Add(1)) }
