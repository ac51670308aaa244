//go:build gpu

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goccl/goccl/examples/internal/exampletest"
)

func TestEveryRankGetsTheSum(t *testing.T) {
	for _, transport := range []string{"auto", "tcpx"} {
		t.Run(transport, func(t *testing.T) {
			t.Setenv("GOCCL_TRANSPORT", transport)
			assert.ElementsMatch(t, []string{
				"rank 0 has 4194304 sums, from 3 to 3", "rank 1 has 4194304 sums, from 3 to 3",
			}, exampletest.Run(t, 2))
		})
	}
}
