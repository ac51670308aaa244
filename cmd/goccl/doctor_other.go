//go:build !linux

package main

import "errors"

func (c *checkup) checkSharedMemory() {
	c.report("shared memory", "", errors.New("ranks on this host talk over TCP"), absent, "use Linux")
}
