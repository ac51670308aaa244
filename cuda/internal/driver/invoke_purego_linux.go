//go:build !cgo && (amd64 || arm64)

package driver

import "github.com/ebitengine/purego"

func invoke(fn uintptr, args *arguments, count int) uintptr {
	status, _, _ := purego.SyscallN(fn, args[:count]...)
	return status
}
