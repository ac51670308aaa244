package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// execute runs a command and returns what it printed, also if it fails. When
// ctx ends, so do the command and its descendants.
func execute(ctx context.Context, env []string, argv ...string) (string, error) {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.Env = &stdout, &stderr, append(os.Environ(), env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	// Launchers put ranks in groups of their own, and must get the chance to end them.
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = 3 * time.Second
	err := cmd.Run()
	const shown = 1000
	complaint := strings.TrimSpace(string(stderr.Next(shown)))
	if err == nil {
		if complaint != "" { // such as a fallback to another transport
			log.Printf("%s: %s", filepath.Base(argv[0]), complaint)
		}
		return stdout.String(), nil
	}
	if cmd.Process != nil {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // fails if the group is already empty
	}
	if ctx.Err() != nil {
		return stdout.String(), context.Cause(ctx)
	}
	return stdout.String(), fmt.Errorf("%s: %w: %s", filepath.Base(argv[0]), err, complaint)
}

// runPeer runs a program that follows peers/method.h, with the job's arguments
// between command and extra.
func runPeer(ctx context.Context, j job, env, command []string, extra ...string) ([]sample, error) {
	method := []string{j.op, sizeList(j.sizes), strconv.Itoa(j.rounds), fmt.Sprint(j.roundTime.Seconds())}
	output, err := execute(ctx, env, slices.Concat(command, method, extra)...)
	samples, parseErr := parseSamples(output)
	return samples, errors.Join(err, parseErr)
}

func parseSamples(output string) (samples []sample, err error) {
	for line := range strings.Lines(output) {
		fields := strings.Fields(line)
		if len(fields) < 4 || fields[0] != "result" {
			continue
		}
		numbers := make([]float64, len(fields)-1)
		for i, field := range fields[1:] {
			if numbers[i], err = strconv.ParseFloat(field, 64); err != nil {
				return samples, fmt.Errorf("cannot read %q", line)
			}
		}
		samples = append(samples, sample{Bytes: int(numbers[0]), Wrong: int64(numbers[1]), RoundsUs: numbers[2:]})
	}
	return samples, nil
}

func sizeList(sizes []int) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(sizes), "[]"), " ", ",")
}

// goccl returns the contestant `goccl bench`. The last of flags takes the number of ranks.
func (t *tools) goccl(name string, limit time.Duration, env []string, flags ...string) contestant {
	run := func(ctx context.Context, j job) ([]sample, error) {
		file := filepath.Join(t.scratch, "goccl.json")
		defer os.Remove(file)
		_, err := execute(ctx, env, slices.Concat([]string{t.gocclPath, "bench", j.op}, flags, []string{
			strconv.Itoa(j.ranks), "--sizes", sizeList(j.sizes), "--out-of-place",
			"--rounds", strconv.Itoa(j.rounds), "--round-time", j.roundTime.String(), "-J", file,
		})...)
		var report struct{ Results []sample }
		data, readErr := os.ReadFile(file)
		if readErr == nil {
			readErr = json.Unmarshal(data, &report)
		}
		if err == nil {
			err = readErr
		}
		return report.Results, err
	}
	return contestant{name: name, ours: true, settings: []setting{{name: strings.Join(env, " "), limit: limit, run: run}}}
}
