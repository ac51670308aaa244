package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/goccl/goccl/comm"
)

type trainer struct {
	options
	c      *comm.Comm
	corpus []byte
	model  *model
	step   int // how many updates the model has had
}

// trainThroughLosses trains to the last step, with the ranks that are left.
func (t *trainer) trainThroughLosses(ctx context.Context) error {
	err := t.train(ctx)
	for errors.Is(err, comm.ErrPeerLost) {
		fmt.Println("carrying on after:", err)
		var survivors *comm.Comm
		if survivors, err = t.c.Shrink(ctx); err != nil && t.step == t.steps {
			return nil // only the last Barrier failed, and the others have left
		} else if err != nil {
			return err
		}
		t.c.Close()
		t.c = survivors
		if err = t.catchUp(ctx); err == nil {
			fmt.Printf("resuming at step %d on %d ranks with weights %08x\n", t.step, t.c.Size(), t.model.checksum())
			err = t.train(ctx)
		}
	}
	return err
}

func (t *trainer) train(ctx context.Context) error {
	for t.step < t.steps {
		loss, err := t.sumGradients(ctx)
		if err != nil {
			return err // the model is as it was after the last step
		}
		t.step++
		t.model.update(t.step)
		if t.c.Rank() == 0 && (t.step == 1 || t.step%t.every == 0) {
			fmt.Printf("step %d of %d on %d ranks: loss %.6f\n", t.step, t.steps, t.c.Size(), loss)
		}
	}
	// Nobody leaves while another rank might still need it to finish.
	return comm.Barrier(ctx, t.c)
}

// sumGradients leaves the gradient of the global batch in the model, and returns its loss.
func (t *trainer) sumGradients(ctx context.Context) (float64, error) {
	rank, size := t.c.Rank(), t.c.Size()
	mine := samples(t.corpus, t.step, t.batch)[t.batch*rank/size : t.batch*(rank+1)/size]

	// Each layer's bucket travels while the backward pass works on the next.
	var pending []*comm.Request
	sum := func(bucket []float64) {
		pending = append(pending, comm.StartAllReduce(ctx, t.c, bucket, bucket, comm.Sum))
	}
	loss := []float64{t.model.backpropagate(mine, 1/float64(t.batch), sum)}
	sum(loss)
	err := comm.WaitAll(pending...)
	return loss[0], err
}

// catchUp gives all ranks the model of the one that got furthest. A call can succeed
// on some ranks and fail on others, so survivors may be a step apart.
func (t *trainer) catchUp(ctx context.Context) error {
	steps := make([]int, t.c.Size())
	if err := comm.AllGather(ctx, t.c, steps, []int{t.step}); err != nil {
		return err
	}
	furthest := slices.Max(steps)
	state := slices.Clone(t.model.state) // a failed call leaves its buffer undefined
	if err := comm.Broadcast(ctx, t.c, state, slices.Index(steps, furthest)); err != nil {
		return err
	}
	copy(t.model.state, state)
	t.step = furthest
	return nil
}
