//go:build !(amd64 || arm64) || noasm

package cpu

import "sync/atomic"

// Pause does nothing in a build without assembly.
func Pause() {}

// Prefetch does nothing in a build without assembly.
func Prefetch(*byte) {}

// Publish is an atomic store in a build without assembly.
func Publish(word *atomic.Uint32, value uint32) { word.Store(value) }
