// Sendrecv has every rank greet rank 0, which answers in the order of arrival.
//
//	goccl run -n 4 go run ./examples/sendrecv
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/goccl/goccl/comm"
)

const (
	tagGreeting = iota
	tagAnswer
)

func main() {
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	c, err := comm.Init(ctx)
	if err != nil {
		return err
	}
	defer c.Close()

	switch {
	case c.Size() == 1:
		return errors.New("this example takes two ranks or more: start it with goccl run -n 2")
	case c.Rank() == 0:
		return answer(ctx, c)
	default:
		return greet(ctx, c)
	}
}

func greet(ctx context.Context, c *comm.Comm) error {
	greeting := fmt.Appendf(nil, "hello from rank %d", c.Rank())
	if err := comm.Send(ctx, c, greeting, 0, tagGreeting); err != nil {
		return err
	}
	place := make([]int, 1)
	if _, err := comm.Recv(ctx, c, place, 0, tagAnswer); err != nil {
		return err
	}
	fmt.Printf("rank %d came in at place %d\n", c.Rank(), place[0])
	return nil
}

func answer(ctx context.Context, c *comm.Comm) error {
	buffer := make([]byte, 100) // a message may be shorter than its buffer
	for place := 1; place < c.Size(); place++ {
		status, err := comm.Recv(ctx, c, buffer, comm.AnySource, tagGreeting)
		if err != nil {
			return err
		}
		fmt.Printf("place %d: %s\n", place, buffer[:status.Count])
		if err := comm.Send(ctx, c, []int{place}, status.Source, tagAnswer); err != nil {
			return err
		}
	}
	return nil
}
