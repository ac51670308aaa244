package main

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRunPassesArgumentsInputAndStatus(t *testing.T) {
	cmd := gocclCommand(t, "run", "-np", "2", "--keep-going", "sh", "-c",
		`[ $GOCCL_RANK = 0 ] || exit 7; sleep 0.3; echo "$(cat)" "$@"`, "sh", "--help", "-n")
	cmd.Stdin = strings.NewReader("input")
	stdout, stderr, status := outcome(t, cmd)
	assert.Equal(t, "[0] input --help -n\n", stdout)
	assert.Equal(t, "goccl run: rank 1 exited with status 7\n", stderr)
	assert.Equal(t, 7, status)
}

func TestRunLeavesNothingBehind(t *testing.T) {
	for name, c := range map[string]struct {
		signal syscall.Signal
		then   string
		status int
		output string
	}{
		"success":   {0, "exit 0", 0, ""},
		"failure":   {0, "[ $GOCCL_RANK = 0 ] || exit 3; wait", 3, ""},
		"Ctrl-C":    {syscall.SIGINT, "wait", 130, "[1] got INT"},
		"SIGTERM":   {syscall.SIGTERM, "wait", 143, "[1] got TERM"},
		"SIGKILL":   {syscall.SIGKILL, "wait", -1, ""},
		"no reader": {0, "yes", -1, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// Every process of the job inherits this pipe, so its end means that all are gone.
			alive, inherited, err := os.Pipe()
			require.NoError(t, err)
			defer alive.Close()
			require.NoError(t, alive.SetReadDeadline(time.Now().Add(20*time.Second)))
			cmd := gocclCommand(t, "run", "-n", "2", "sh", "-c", `
				trap 'echo got INT; exit' INT; trap 'echo got TERM; exit' TERM
				(trap '' INT TERM; echo >&3; exec sleep 40) &
				[ $GOCCL_RANK = 0 ] || until [ -e "$0/go" ]; do sleep 0.01; done; `+c.then, t.TempDir())
			cmd.ExtraFiles = []*os.File{inherited}
			stdout, err := cmd.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, cmd.Start())
			inherited.Close()

			_, err = io.ReadFull(alive, make([]byte, 2))
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(cmd.Args[len(cmd.Args)-1]+"/go", nil, 0o600))
			if c.signal != 0 {
				require.NoError(t, cmd.Process.Signal(c.signal))
			}
			output, err := io.ReadAll(io.LimitReader(stdout, 1000))
			require.NoError(t, err)
			stdout.Close()
			_ = cmd.Wait() // the status tells
			assert.Equal(t, c.status, cmd.ProcessState.ExitCode())
			assert.Contains(t, string(output), c.output)
			_, err = alive.Read(make([]byte, 1))
			assert.Equal(t, io.EOF, err, "a process outlived goccl")
		})
	}
}

func TestRunRelaysATerminal(t *testing.T) {
	if version, _ := exec.Command("script", "--version").Output(); !strings.Contains(string(version), "util-linux") {
		t.Skip("needs util-linux's script for a terminal")
	}
	cmd := gocclCommand(t)
	cmd.Path, _ = exec.LookPath("script")
	cmd.Args = []string{"script", "-qec", `exec "$COMMAND" run -n 2 cat`, os.DevNull}
	cmd.Env = append(cmd.Env, "SHELL=/bin/sh", "COMMAND="+os.Args[0])
	keyboard, err := cmd.StdinPipe()
	require.NoError(t, err)
	screen, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())

	_, err = io.WriteString(keyboard, "typed\n")
	require.NoError(t, err)
	for lines := bufio.NewScanner(screen); lines.Text() != "[0] typed"; {
		require.True(t, lines.Scan(), "rank 0 did not get the line")
	}
	_, err = io.WriteString(keyboard, "\x03")
	require.NoError(t, err)
	_ = cmd.Wait() // the status tells
	assert.Equal(t, 130, cmd.ProcessState.ExitCode())
}
