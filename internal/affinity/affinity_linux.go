// Package affinity sets the CPUs on which a thread may run.
package affinity

import "golang.org/x/sys/unix"

// Confine keeps the calling thread on the given CPUs. Placement only affects
// speed, so a refusal is not an error.
func Confine(cpus []int) {
	var set unix.CPUSet
	for _, cpu := range cpus {
		set.Set(cpu)
	}
	_ = unix.SchedSetaffinity(0, &set)
}
