//go:build !(amd64 || arm64) || noasm

package reduce

func available() []*kernels { return []*kernels{portable()} }
