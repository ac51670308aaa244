//go:build !noasm

package reduce

import "golang.org/x/sys/cpu"

// available returns the kernels that this processor can run, slowest first.
func available() []*kernels {
	all := []*kernels{portable()}
	if !cpu.X86.HasAVX2 || !cpu.X86.HasF16C {
		return all
	}
	all = append(all, avx2.over(all[0]))
	if !cpu.X86.HasAVX512F || !cpu.X86.HasAVX512BW || !cpu.X86.HasAVX512DQ {
		return all
	}
	return append(all, avx512.over(all[1]))
}
