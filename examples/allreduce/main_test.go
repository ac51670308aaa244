package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goccl/goccl/examples/internal/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestEveryRankGetsTheSum(t *testing.T) {
	assert.ElementsMatch(t, []string{
		"rank 0 of 3 has the sum [3 3 5]", "rank 1 of 3 has the sum [3 3 5]", "rank 2 of 3 has the sum [3 3 5]",
	}, exampletest.Run(t, 3))
}
