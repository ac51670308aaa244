package comm_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"golang.org/x/sync/errgroup"

	"github.com/goccl/goccl/comm"
)

// onRanks runs f as each rank of a job inside this process.
func onRanks(n int, f func(ctx context.Context, c *comm.Comm) error) {
	comms, err := comm.JoinLocal(context.Background(), make([]comm.Config, n))
	if err != nil {
		log.Fatal(err)
	}
	ranks, ctx := errgroup.WithContext(context.Background())
	for _, c := range comms {
		ranks.Go(func() error { return errors.Join(f(ctx, c), c.Close()) })
	}
	if err := ranks.Wait(); err != nil {
		log.Fatal(err)
	}
}

// The same program runs alone, under "goccl run -n 4", or under a cluster's launcher.
func Example() {
	ctx := context.Background()
	c, err := comm.Init(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	grads := []float32{1, 2, 3}
	if err := comm.AllReduce(ctx, c, grads, grads, comm.Avg); err != nil {
		log.Fatal(err)
	}
	fmt.Println(grads)
	// Output: [1 2 3]
}

// One goroutine drives all ranks of a process with Start calls.
func ExampleJoinLocal() {
	ctx := context.Background()
	comms, err := comm.JoinLocal(ctx, make([]comm.Config, 2))
	if err != nil {
		log.Fatal(err)
	}
	values := [][]int32{{1, 2}, {10, 20}}
	var requests []*comm.Request
	for rank, c := range comms {
		defer c.Close()
		requests = append(requests, comm.StartAllReduce(ctx, c, values[rank], values[rank], comm.Sum))
	}
	if err := comm.WaitAll(requests...); err != nil {
		log.Fatal(err)
	}
	fmt.Println(values)
	// Output: [[11 22] [11 22]]
}

// A sharded optimiser: each rank updates its own share, and all get the whole.
func ExampleReduceScatter() {
	onRanks(2, func(ctx context.Context, c *comm.Comm) error {
		weights, grads := []float32{10, 10, 10, 10}, []float32{1, 2, 3, 4}
		lo, hi := 2*c.Rank(), 2*c.Rank()+2
		if err := comm.ReduceScatter(ctx, c, grads[lo:hi], grads, comm.Sum); err != nil {
			return err
		}
		for i := lo; i < hi; i++ {
			weights[i] -= grads[i]
		}
		err := comm.AllGather(ctx, c, weights, weights[lo:hi])
		if c.Rank() == 0 {
			fmt.Println(weights)
		}
		return err
	})
	// Output: [8 6 4 2]
}

// Ranks first tell each other how much is coming, as a mixture of experts does.
func ExampleAllToAllV() {
	onRanks(2, func(ctx context.Context, c *comm.Comm) error {
		tokens := [][]int32{{1, 2, 3}, {4, 5}}[c.Rank()]
		srcCounts, dstCounts := [][]int{{1, 2}, {2, 0}}[c.Rank()], make([]int, 2)
		if err := comm.AllToAll(ctx, c, dstCounts, srcCounts); err != nil {
			return err
		}
		mine := make([]int32, dstCounts[0]+dstCounts[1])
		err := comm.AllToAllV(ctx, c, mine, tokens, dstCounts, srcCounts)
		if c.Rank() == 0 {
			fmt.Println(mine)
		}
		return err
	})
	// Output: [1 4 5]
}

func ExampleRecv() {
	onRanks(2, func(ctx context.Context, c *comm.Comm) error {
		if c.Rank() == 1 {
			return comm.Send(ctx, c, []byte("hello"), 0, 7)
		}
		buf := make([]byte, 100)
		status, err := comm.Recv(ctx, c, buf, comm.AnySource, comm.AnyTag)
		fmt.Printf("%s from rank %d, tag %d\n", buf[:status.Count], status.Source, status.Tag)
		return err
	})
	// Output: hello from rank 1, tag 7
}

// Six ranks form the rows of a grid that is three wide.
func ExampleComm_Split() {
	onRanks(6, func(ctx context.Context, c *comm.Comm) error {
		row, err := c.Split(ctx, c.Rank()/3, c.Rank())
		if err != nil {
			return err
		}
		if c.Rank() == 4 {
			fmt.Println("rank", row.Rank(), "of", row.ParentRanks())
		}
		return row.Close()
	})
	// Output: rank 1 of [3 4 5]
}

func ExampleError() {
	onRanks(1, func(ctx context.Context, c *comm.Comm) error {
		err := comm.Broadcast(ctx, c, []float64{1}, 3)
		if e, ok := errors.AsType[*comm.Error](err); ok && errors.Is(err, comm.ErrInvalid) {
			fmt.Println(e.Op, "was invalid on rank", e.Rank)
		}
		return nil
	})
	// Output: Broadcast was invalid on rank 0
}
