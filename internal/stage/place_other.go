//go:build !linux

package stage

func place([]byte, int) {}
