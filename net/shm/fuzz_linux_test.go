package shm

import (
	"log/slog"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goccl/goccl/internal/cpu"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/sock"
)

// fuzzCell is the length of a cell in the input: all of it but the stamp.
const fuzzCell = cellSize - 4

func packCell(k kind, head []byte, length int) []byte {
	b := le.AppendUint32(nil, uint32(k)<<24|uint32(length))
	return append(b, slices.Concat(head, make([]byte, cellSize))[:fuzzCell-4]...)
}

// The peer has written the input's cells and died. Loans are read from this process.
func FeedCells(f *testing.F, frames [][]byte, firstTransfer uint64, run func(testing.TB, link.Link)) {
	var genuine []byte
	for _, frame := range frames {
		genuine = append(genuine, packCell(kindFrame, frame, len(frame)-headSize)...)
	}
	for k := range kindGPUShow + 2 {
		for transfer := range uint64(3) {
			name := le.AppendUint64(nil, firstTransfer*(transfer+1)+transfer)
			f.Add(slices.Concat(genuine, packCell(k, le.AppendUint32(le.AppendUint64(name, 0), 64), 1024)))
			long := packCell(k, le.AppendUint64(name, 0), leastForWorkers)
			f.Add(slices.Concat(genuine, long, genuine, long, []byte{0}))
		}
		f.Add(slices.Concat(genuine, packCell(k, slices.Repeat([]byte{0xff}, headSize), 1<<24-1)))
	}

	f.Fuzz(func(t *testing.T, input []byte) {
		shape := layoutOf(mostData >> (len(input) % fuzzCell % 10)) // bytes beyond the last cell pick a smaller one
		mapping, err := unix.Mmap(-1, 0, shape.size(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		require.NoError(t, err)
		fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		require.NoError(t, err)
		require.NoError(t, unix.Close(fds[1]))

		in := shape.ring(mapping, 0)
		for i := range min(len(input)/fuzzCell, shape.cells) {
			c, b := &in.cells[i], input[i*fuzzCell:]
			c.meta = le.Uint32(b)
			copy(c.head[:], b[4:])
			copy(c.inline[:], b[4+headSize:])
			c.stamp.Store(uint32(i + 1))
			in.valid[i%maxLoans].Store(uint32(b[fuzzCell-1]))
		}
		crew := cpu.StartCrew(len(input)%2, nil)
		defer crew.Stop()
		run(t, &peerLink{
			cfg: &link.Config{Crew: crew, Logger: slog.New(slog.DiscardHandler), GPU: func() link.GPU { return nil }},
			pid: os.Getpid(), socket: sock.FD(fds[0]),
			mapping: mapping, in: reader{ring: in}, out: writer{ring: shape.ring(mapping, 1)},
		})
	})
}
