//go:build !amd64 || noasm

package reduce

// Copy is like copy, for slices that do not overlap.
func Copy(dst, src []byte) { copy(dst, src) }
