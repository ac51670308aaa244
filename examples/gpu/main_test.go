package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/examples/internal/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestWithoutAGPUItSaysSo(t *testing.T) {
	t.Setenv("CUDA_VISIBLE_DEVICES", "-1")
	_, stderr, err := exampletest.Try(t, 1)
	require.Error(t, err)
	assert.Contains(t, stderr, "this example needs an NVIDIA GPU and its driver: cuda: ")
}
