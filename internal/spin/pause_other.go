//go:build !(amd64 || arm64) || noasm

package spin

// Pause does nothing in a build without assembly.
func Pause() {}
