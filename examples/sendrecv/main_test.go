package main

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/examples/internal/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestEachRankLearnsItsPlace(t *testing.T) {
	lines := exampletest.Run(t, 3)
	order := []int{1, 2}
	if slices.Contains(lines, "place 1: hello from rank 2") {
		slices.Reverse(order)
	}
	var want []string
	for i, rank := range order {
		want = append(want, fmt.Sprintf("place %d: hello from rank %d", i+1, rank), fmt.Sprintf("rank %d came in at place %d", rank, i+1))
	}
	assert.ElementsMatch(t, want, lines)
}

func TestOneRankIsTooFew(t *testing.T) {
	_, stderr, err := exampletest.Try(t, 1)
	require.Error(t, err)
	assert.Contains(t, stderr, "two ranks or more")
}
