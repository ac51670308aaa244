//go:build !(amd64 || arm64) || noasm

package cpu

// Pause does nothing in a build without assembly.
func Pause() {}

// Prefetch does nothing in a build without assembly.
func Prefetch(*byte) {}
