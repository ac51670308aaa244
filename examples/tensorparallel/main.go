// Tensorparallel runs inference through an MLP block, relu(x·up)·down, on a grid of
// ranks. The ranks of a row each hold a shard of the weights, and the rows each
// take a part of the batch. Rank 0 compares the result with the unsharded block's.
//
//	goccl run -n 4 go run ./examples/tensorparallel -shards 2
package main

import (
	"context"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"github.com/goccl/goccl/comm"
)

const (
	batch  = 50
	width  = 64
	hidden = 256
	// tolerance allows for the shards' different order of summation.
	tolerance = 1e-12
)

func main() {
	shards := flag.Int("shards", 2, "cut the weights into `N` shards; N must divide the number of ranks")
	flag.Parse()
	if err := run(context.Background(), *shards); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, shards int) error {
	world, err := comm.Init(ctx)
	if err != nil {
		return err
	}
	defer world.Close()
	if shards < 1 || shards > hidden || world.Size()%shards != 0 || world.Size()/shards > batch {
		return fmt.Errorf("-shards %d must divide the number of ranks, %d, and leave each some work", shards, world.Size())
	}
	row, err := world.Split(ctx, world.Rank()/shards, world.Rank())
	if err != nil {
		return err
	}
	defer row.Close()
	column, err := world.Split(ctx, world.Rank()%shards, world.Rank())
	if err != nil {
		return err
	}
	defer column.Close()

	// A real program would load only its own shard.
	random := rand.New(rand.NewPCG(1, 2))
	x, up, down := randomMatrix(random, batch, width), randomMatrix(random, width, hidden), randomMatrix(random, hidden, width)
	y, err := shardedBlock(ctx, row, column, x, up, down)
	if err != nil || world.Rank() != 0 {
		return err
	}
	difference := floats.Distance(y, block(x, up, down), math.Inf(1))
	if difference <= tolerance {
		fmt.Printf("%d rows of %d shards equal the unsharded block, to within %.1e\n", column.Size(), row.Size(), difference)
		return nil
	}
	return fmt.Errorf("the sharded block is off by %g", difference)
}

// shardedBlock returns the whole output on every rank.
func shardedBlock(ctx context.Context, row, column *comm.Comm, x, up, down *mat.Dense) ([]float64, error) {
	// Each shard has some hidden units, which add their part to every output.
	first, last := share(batch, column.Rank(), column.Size())
	lo, hi := share(hidden, row.Rank(), row.Size())
	part := block(x.Slice(first, last, 0, width), up.Slice(0, width, lo, hi), down.Slice(lo, hi, 0, width))
	if err := comm.AllReduce(ctx, row, part, part, comm.Sum); err != nil {
		return nil, err
	}

	counts := make([]int, column.Size())
	for rank := range counts {
		first, last := share(batch, rank, column.Size())
		counts[rank] = (last - first) * width
	}
	y := make([]float64, batch*width)
	return y, comm.AllGatherV(ctx, column, y, part, counts)
}

// block returns relu(x·up)·down, row by row.
func block(x, up, down mat.Matrix) []float64 {
	var h, y mat.Dense
	h.Mul(x, up)
	h.Apply(func(_, _ int, v float64) float64 { return max(v, 0) }, &h)
	y.Mul(&h, down)
	return y.RawMatrix().Data
}

// share returns a rank's part of n things.
func share(n, rank, size int) (lo, hi int) { return n * rank / size, n * (rank + 1) / size }

func randomMatrix(random *rand.Rand, rows, columns int) *mat.Dense {
	m := mat.NewDense(rows, columns, nil)
	m.Apply(func(_, _ int, _ float64) float64 { return random.NormFloat64() / math.Sqrt(float64(rows)) }, m)
	return m
}
