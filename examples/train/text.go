package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/goccl/goccl/comm"
)

// shareText gives all ranks the text that rank 0 reads.
func shareText(ctx context.Context, c *comm.Comm, path string) (text []byte, err error) {
	if c.Rank() == 0 {
		if text, err = readText(ctx, path); err != nil {
			c.Abort(err) // tells the others why
			return nil, err
		}
	}
	length := []int{len(text)}
	if err := comm.Broadcast(ctx, c, length, 0); err != nil {
		return nil, err
	}
	if c.Rank() != 0 {
		text = make([]byte, length[0])
	}
	return text, comm.Broadcast(ctx, c, text, 0)
}

func readText(ctx context.Context, path string) ([]byte, error) {
	if path == "" {
		root, err := exec.CommandContext(ctx, "go", "env", "GOROOT").Output()
		if err != nil {
			return nil, fmt.Errorf("name a file with -text, since Go's sources cannot be found: %w", err)
		}
		path = filepath.Join(strings.TrimSpace(string(root)), "src", "net", "http", "server.go")
	}
	text, err := os.ReadFile(path)
	if err == nil && len(text) <= window {
		err = fmt.Errorf("%s is too short: a sample takes %d bytes", path, window+1)
	}
	return text, err
}

// samples returns the global batch of a step, which depends on nothing else. A
// sample is a window of text and the byte that follows it.
func samples(text []byte, step, count int) [][]byte {
	random := rand.New(rand.NewPCG(0, uint64(step)))
	batch := make([][]byte, count)
	for i := range batch {
		batch[i] = text[random.IntN(len(text)-window):][:window+1]
	}
	return batch
}
