// Command compare times goccl beside other libraries, by one method and in one
// run, and judges the results against goccl's targets.
package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"
)

var suites = map[string]func(*tools) suite{
	"host": hostSuite, "gpu": gpuSuite, "quick": quickSuite, "builds": buildsSuite, "algorithms": algorithmsSuite,
}

type options struct {
	suite, goccl, base, out, earlier string
	selection
	ranks          []int
	bind           bool
	passes, rounds int
	timeout        time.Duration
}

func main() {
	log.SetFlags(log.Ltime)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	opts, err := parseOptions(os.Args[1:])
	if err == nil {
		err = compare(ctx, opts)
	}
	if err != nil && !errors.Is(err, pflag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "compare:", err)
		os.Exit(1)
	}
}

func parseOptions(args []string) (o options, err error) {
	flags := pflag.NewFlagSet("compare host|gpu|quick|builds|algorithms", pflag.ContinueOnError)
	flags.StringVar(&o.goccl, "goccl", "goccl", "the goccl command")
	flags.StringVar(&o.base, "base", "", "for builds: the goccl command to compare with")
	flags.StringVar(&o.out, "out", "build/compare", "folder for the results and the peers' programs")
	flags.StringSliceVar(&o.rows, "rows", nil, "only rows whose names contain one of these, such as 16-shm,'all_gather-*-tcp'")
	flags.IntSliceVar(&o.ranks, "ranks", nil, "for quick, builds and algorithms: these numbers of ranks instead")
	flags.BoolVar(&o.bind, "bind", false, "bind goccl's rank i to CPU i, with taskset")
	flags.StringSliceVar(&o.contestants, "only", nil, "only contestants whose names match one of these patterns, such as 'goccl*,openmpi'")
	sizes := flags.StringSlice("sizes", nil, "these sizes instead, such as 8,64K,16M")
	flags.StringVar(&o.earlier, "settings", "", "skip the trial, and take the peers' settings from this earlier JSON result")
	flags.IntVar(&o.passes, "passes", 0, "turns for each contestant (default: the suite's)")
	flags.IntVar(&o.rounds, "rounds", 0, "rounds in each turn (default: the suite's)")
	flags.DurationVar(&o.timeout, "timeout", time.Hour, "stop after this long, and report what was measured")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	o.suite = flags.Arg(0)
	switch {
	case flags.NArg() != 1 || suites[o.suite] == nil:
		return o, errors.New("want host, gpu, quick, builds or algorithms, and see --help")
	case o.passes < 0 || o.rounds < 0:
		return o, errors.New("--passes and --rounds must be positive")
	case (o.suite == "builds") != (o.base != ""):
		return o, errors.New("builds needs --base, and no other comparison takes it")
	case o.ranks != nil && (o.suite == "host" || o.suite == "gpu"):
		return o, fmt.Errorf("%s has fixed numbers of ranks: select some with --rows", o.suite)
	case slices.ContainsFunc(o.ranks, func(n int) bool { return n < 2 }):
		return o, errors.New("--ranks must be 2 or more")
	case o.bind && o.suite == "gpu":
		return o, errors.New("gpu runs ranks as threads, which --bind cannot bind")
	}
	o.sizes, err = parseSizes(*sizes)
	return o, err
}

func compare(ctx context.Context, o options) error {
	ctx, cancel := context.WithTimeoutCause(ctx, o.timeout, errors.New("stopped by --timeout"))
	defer cancel()
	earlier, err := readEarlier(o.earlier)
	if err != nil {
		return err
	}
	t, err := newTools(o)
	if err != nil {
		return err
	}
	defer t.close()
	s := suites[o.suite](t)
	s.passes, s.rounds = cmp.Or(o.passes, s.passes), cmp.Or(o.rounds, s.rounds)
	rows, err := o.apply(s.rows)
	if err != nil {
		return err
	}

	results := Results{Format: formatVersion, Machine: describeMachine(ctx, o.suite), Command: "compare " + strings.Join(os.Args[1:], " ")}
	stem := filepath.Join(o.out, o.suite)
	for _, selected := range rows {
		if ctx.Err() != nil {
			break
		}
		result := (&race{suite: s, row: selected, earlier: earlier[selected.name]}).run(ctx)
		whole := find(s.rows, func(r row) bool { return r.name == selected.name })
		for _, goal := range whole.targets {
			result.Verdicts = append(result.Verdicts, result.judge(goal, slices.Concat(whole.sizes, selected.sizes)))
		}
		results.Rows = append(results.Rows, result)
		if err := save(stem, results); err != nil {
			return err
		}
	}
	if s.summary {
		writeSummary(os.Stdout, results)
	} else {
		writeMarkdown(os.Stdout, results)
		writeVerdicts(os.Stdout, results.Rows)
	}
	if err := writePlot(stem+".png", results); err != nil {
		return err
	}
	log.Printf("the table with each setting, the JSON and the plot are %s.*", stem)
	return errors.Join(context.Cause(ctx), failures(results))
}

func readEarlier(path string) (map[string]RowResult, error) {
	if path == "" {
		return nil, nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var results Results
	if err := json.Unmarshal(data, &results); err != nil || results.Format != formatVersion {
		return nil, fmt.Errorf("%s is not a result of format %d", path, formatVersion)
	}
	byName := map[string]RowResult{}
	for _, r := range results.Rows {
		byName[r.Name] = r
	}
	return byName, nil
}

func save(stem string, results Results) error {
	var table bytes.Buffer
	writeMarkdown(&table, results)
	writeSettings(&table, results)
	data, err := json.MarshalIndent(results, "", " ")
	if err != nil {
		return err
	}
	return errors.Join(os.WriteFile(stem+".md", table.Bytes(), 0o644), os.WriteFile(stem+".json", data, 0o644))
}

// failures names the contestants that failed or gave wrong results. A missed target is no failure.
func failures(results Results) (err error) {
	for _, r := range results.Rows {
		for _, e := range r.Entries {
			if len(e.Errors) > 0 {
				err = errors.Join(err, fmt.Errorf("%s failed in %s", e.Name, r.Name))
			}
		}
	}
	return err
}

// describeMachine leaves out whatever the system does not tell.
func describeMachine(ctx context.Context, suite string) string {
	parts := []string{fmt.Sprintf("%d cores", runtime.NumCPU())}
	info, _ := os.ReadFile("/proc/cpuinfo")
	if match := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); match != nil {
		parts = append(parts, string(match[1]))
	}
	queries := [][]string{{"uname", "-sr"}, {"dpkg-query", "-W", "-f=${Package} ${Version}\n", "openmpi-bin", "mpich", "libgloo-dev"}}
	if suite == "gpu" {
		queries = [][]string{queries[0], {"nvidia-smi", "--id=0", "--query-gpu=name", "--format=csv,noheader"}, {"python3", "-c", pipVersions}}
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for _, query := range queries {
		answer, _ := execute(ctx, nil, query...)
		for line := range strings.Lines(answer) {
			if part := strings.TrimSuffix(line, "\n"); !strings.HasSuffix(part, " ") { // a package that is not installed has no version
				parts = append(parts, part)
			}
		}
	}
	return strings.Join(parts, ", ")
}

const pipVersions = `
from importlib.metadata import distributions
for d in distributions():
    if d.name == "torch" or d.name.startswith("nvidia-nccl"):
        print(d.name, d.version)`
