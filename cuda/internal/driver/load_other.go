//go:build !linux || !(amd64 || arm64)

package driver

import "errors"

func resolve() error { return errors.New("no NVIDIA driver: CUDA needs Linux on amd64 or arm64") }

func invoke(uintptr, *arguments, int) uintptr { return uintptr(errNotInitialized) }
