package main

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/goccl/goccl/internal/auth"
)

// version overrides the module's version: -ldflags "-X main.version=v1.2.3".
var version string

func versionCommand(_ context.Context, args []string) error {
	flags := newFlags("version", "Prints goccl's version and its wire version, which all ranks of a job must share.")
	if err := parseOnlyFlags(flags, args); err != nil {
		return err
	}
	_, err := fmt.Printf("goccl %s (wire version %d, %s, %s/%s)\n",
		buildVersion(), auth.WireVersion, runtime.Version(), runtime.GOOS, runtime.GOARCH)
	return err
}

func buildVersion() string {
	module := ""
	if info, ok := debug.ReadBuildInfo(); ok {
		module = info.Main.Version
	}
	return cmp.Or(version, module, "(devel)")
}
