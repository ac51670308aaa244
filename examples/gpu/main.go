// Gpu sums a vector in GPU memory over all ranks. It builds without the CUDA toolkit.
//
//	goccl run -n 2 go run ./examples/gpu
package main

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/cuda"
	"github.com/goccl/goccl/mem"
)

func main() {
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	cfg, err := comm.ConfigFromEnv()
	if err != nil {
		return err
	}
	gpus, err := cuda.Count()
	if err != nil {
		return fmt.Errorf("this example needs an NVIDIA GPU and its driver: %w", err)
	}
	gpu, err := cuda.Open(cfg.LocalRank % gpus) // ranks may share a GPU
	if err != nil {
		return err
	}
	defer gpu.Close() // frees its buffers too

	cfg.Device = gpu // picks the NICs near this GPU, and allows devmem TCP
	c, err := comm.Join(ctx, cfg)
	if err != nil {
		return err
	}
	defer c.Close()

	values := slices.Repeat([]float32{float32(c.Rank() + 1)}, 4<<20)
	buffer, err := gpu.Alloc(mem.F32, len(values))
	if err != nil {
		return err
	}
	if err := gpu.Copy(buffer, mem.Of(values)); err != nil {
		return err
	}
	if err := comm.AllReduce(ctx, c, buffer, buffer, comm.Sum); err != nil {
		return err
	}
	if err := gpu.Copy(mem.Of(values), buffer); err != nil {
		return err
	}
	fmt.Printf("rank %d has %d sums, from %v to %v\n", c.Rank(), len(values), slices.Min(values), slices.Max(values))
	return nil
}
