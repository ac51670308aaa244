// Allreduce sums a vector over all ranks.
//
//	goccl run -n 4 go run ./examples/allreduce
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/goccl/goccl/comm"
)

func main() {
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	c, err := comm.Init(ctx) // the launcher says who this is; without one, the job has one rank
	if err != nil {
		return err
	}
	defer c.Close()

	rank := float32(c.Rank())
	values := []float32{1, rank, rank * rank}
	if err := comm.AllReduce(ctx, c, values, values, comm.Sum); err != nil {
		return err
	}
	fmt.Printf("rank %d of %d has the sum %v\n", c.Rank(), c.Size(), values)
	return nil
}
