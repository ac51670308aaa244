package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goccl/goccl/internal/auth"
)

// asCommandVar makes the test binary the goccl command.
const asCommandVar = "GOCCL_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommandVar) != "" {
		main()
	}
	os.Exit(m.Run())
}

// gocclCommand prepares a real process of the command.
func gocclCommand(t *testing.T, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, os.Args[0], args...)
	cmd.Env = append(os.Environ(), asCommandVar+"=1", "GORACE=atexit_sleep_ms=0")
	return cmd
}

// outcome runs cmd to its end.
func outcome(t *testing.T, cmd *exec.Cmd) (stdout, stderr string, status int) {
	t.Helper()
	var out, errOut strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &errOut
	require.NoError(t, cmd.Start())
	_ = cmd.Wait() // the status tells
	return out.String(), errOut.String(), cmd.ProcessState.ExitCode()
}

func TestEveryCommandHasHelp(t *testing.T) {
	overview, _, status := outcome(t, gocclCommand(t, "--help"))
	assert.Zero(t, status)
	for _, c := range commands {
		assert.Contains(t, overview, c.summary)
		stdout, stderr, status := outcome(t, gocclCommand(t, "help", c.name))
		assert.Zero(t, status, c.name)
		assert.Contains(t, stdout, "Usage: goccl "+c.name)
		assert.Empty(t, stderr)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for args, want := range map[string]struct {
		text   string
		status int
	}{
		"":                       {"Usage:", 2},
		"frobnicate":             {`unknown command "frobnicate"`, 2},
		"topo --bogus":           {"--bogus", 2},
		"version extra":          {`"extra"`, 2},
		"run true":               {"-n must", 2},
		"run -n -1 true":         {"-n must", 2},
		"run -n 4097 true":       {"1 to 4096", 2},
		"run -n two true":        {`"two"`, 2},
		"run -n 2":               {"no program", 2},
		"run -n 2 ./absent":      {"./absent", 127},
		"run -n 2 ./run_test.go": {"permission denied", 126},
	} {
		stdout, stderr, status := outcome(t, gocclCommand(t, strings.Fields(args)...))
		assert.Empty(t, stdout, args)
		assert.Contains(t, stderr, want.text, args)
		assert.Equal(t, want.status, status, args)
	}
}

func TestVersion(t *testing.T) {
	stdout, _, status := outcome(t, gocclCommand(t, "--version"))
	assert.Zero(t, status)
	assert.Regexp(t, fmt.Sprintf(`^goccl \S+ \(wire version %d, go`, auth.WireVersion), stdout)

	version = "v1.2.3"
	defer func() { version = "" }()
	assert.Equal(t, "v1.2.3", buildVersion())
}
