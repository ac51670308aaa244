package mesh

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzCard(f *testing.F) {
	genuine := newCard([]int{0, 1}, [16]byte{1}).encode()
	f.Add(genuine)
	f.Add(genuine[1:])
	f.Fuzz(func(t *testing.T, input []byte) {
		c, err := decodeCard(input)
		if len(input) < len(genuine) {
			require.Error(t, err)
			return
		}
		require.NoError(t, err)
		require.Equal(t, input[:len(genuine)], c.encode())
	})
}
