//go:build !linux

package affinity

// Confine does nothing outside Linux.
func Confine([]int) {}
