package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/examples/internal/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestGridsEqualTheUnshardedBlock(t *testing.T) {
	// Three divides neither the batch nor the hidden units.
	assert.Contains(t, exampletest.Run(t, 6, "-shards", "2")[0], "3 rows of 2 shards equal the unsharded block")
	assert.Contains(t, exampletest.Run(t, 3, "-shards", "3")[0], "1 rows of 3 shards equal the unsharded block")
}

func TestShardsMustDivideTheRanks(t *testing.T) {
	_, stderr, err := exampletest.Try(t, 1, "-shards", "2")
	require.Error(t, err)
	assert.Contains(t, stderr, "-shards 2 must divide the number of ranks, 1")
}
