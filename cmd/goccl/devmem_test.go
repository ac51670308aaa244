package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDevmemRefusesBadArguments(t *testing.T) {
	for want, args := range map[string][]string{
		"one interface":  {"setup"},
		"unknown action": {"enable", "absent0"},
		"only to setup":  {"undo", "absent0", "--queues=2"},
		"at least 1":     {"setup", "absent0", "--queues=0"},
	} {
		err := devmemCommand(t.Context(), args)
		require.ErrorAs(t, err, new(usageError))
		require.ErrorContains(t, err, want)
	}
}
