package cuda_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/cuda"
	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/mem"
)

var _ mem.Device = (*cuda.Device)(nil)

func TestWithoutDriver(t *testing.T) {
	n, err := cuda.Count()
	if err == nil {
		t.Skipf("this machine has %d GPUs", n)
	}
	require.Zero(t, n)
	require.Regexp(t, "NVIDIA driver|cuInit", err.Error())
	d, err := cuda.Open(0)
	require.Nil(t, d)
	require.Regexp(t, "^cuda: open GPU 0: .*(NVIDIA driver|cuInit)", err.Error())
}

func TestUnopenedDevice(t *testing.T) {
	for _, d := range []*cuda.Device{nil, {}} {
		_, err := d.Alloc(mem.F32, 1)
		require.ErrorIs(t, err, fault.ErrInvalid)
		_, err = d.Wrap(256, mem.F32, 1, cuda.NoStream)
		require.ErrorIs(t, err, fault.ErrInvalid)
		require.ErrorIs(t, d.Free(mem.Buffer{}), fault.ErrInvalid)
		require.ErrorIs(t, d.Copy(mem.Buffer{}, mem.Buffer{}), fault.ErrInvalid)
		require.NoError(t, d.Close())
	}
}
