//go:build !linux

package affinity

// Confine does nothing outside Linux.
func Confine([]int) {}

// Visit does nothing outside Linux.
func Visit(int) {}

// Leave does nothing outside Linux.
func Leave() {}
