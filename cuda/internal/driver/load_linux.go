//go:build amd64 || arm64

package driver

import (
	"fmt"

	"github.com/ebitengine/purego"
)

const library = "libcuda.so.1"

func resolve() error {
	lib, err := purego.Dlopen(library, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return fmt.Errorf("no NVIDIA driver: %w", err)
	}
	return bind(func(name string) (uintptr, error) { return purego.Dlsym(lib, name) })
}

func bind(find func(name string) (uintptr, error)) (err error) {
	for _, f := range functions {
		if f.addr, err = find(f.name); err != nil {
			return fmt.Errorf("the NVIDIA driver is too old, CUDA 12.4 is needed: %w", err)
		}
	}
	// time stores the date at its argument. Only graphs need it.
	setFlag, errSetFlag = find("time")
	return nil
}
