package main

import (
	"context"
	"errors"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	log.SetOutput(io.Discard)
	os.Exit(m.Run())
}

// steady returns a setting that takes the given µs at each size.
func steady(name string, us map[int]float64) setting {
	return setting{name: name, limit: time.Minute, run: func(_ context.Context, j job) (samples []sample, _ error) {
		for _, size := range j.sizes {
			samples = append(samples, sample{Bytes: size, RoundsUs: slices.Repeat([]float64{us[size]}, j.rounds)})
		}
		return samples, nil
	}}
}

var (
	testSizes = []int{8, kib}
	testGoccl = contestant{name: subject, ours: true, settings: []setting{steady("", map[int]float64{8: 1, kib: 10})}}
	testPeer  = contestant{name: "peer", settings: []setting{
		steady("small", map[int]float64{8: 4, kib: 90}), steady("large", map[int]float64{8: 7, kib: 10}),
	}}
)

func runRace(t *testing.T, earlier RowResult, contestants ...contestant) RowResult {
	r := race{suite: suite{passes: 3, rounds: 3, dropAbove: 2.5}, row: row{sizes: testSizes, contestants: contestants}, earlier: earlier}
	return r.run(t.Context())
}

func TestPeerGetsItsBestSettingForEachSize(t *testing.T) {
	hopeless := contestant{name: "hopeless", settings: []setting{steady("", map[int]float64{8: 5, kib: 500})}}
	result := runRace(t, RowResult{}, testGoccl, testPeer, hopeless)
	peer := result.entry("peer")
	assert.Equal(t, "small", peer.cell(8).Setting)
	assert.Equal(t, "large", peer.cell(kib).Setting)
	assert.Len(t, peer.cell(8).RoundsUs, 9, "the trial's rounds do not count")
	assert.False(t, result.entry("hopeless").cell(8).TrialOnly)
	assert.True(t, result.entry("hopeless").cell(kib).TrialOnly)

	peer.cell(8).Setting = "large"
	again := runRace(t, result, testGoccl, testPeer)
	assert.InDelta(t, 7, again.entry("peer").cell(8).TimeUs, 0, "an earlier choice replaces the trial")

	peer.cell(8).Setting = "gone"
	again = runRace(t, result, testGoccl, testPeer)
	assert.Equal(t, "small", again.entry("peer").cell(8).Setting, "unless the peer has no such setting")
}

func TestVerdicts(t *testing.T) {
	result := runRace(t, RowResult{}, testGoccl, testPeer) // speed-ups of 4 and 1
	for _, c := range []struct {
		target
		sizes   []int
		outcome string
	}{
		{target{[]string{"peer"}, 8, mib, 1.9, 1}, testSizes, pass},
		{target{[]string{"peer"}, 8, mib, 2.1, 1}, testSizes, miss},
		{target{[]string{"peer"}, 8, mib, 1.9, 1.1}, testSizes, miss},
		{target{[]string{"peer"}, 8, 8, 0, 4}, testSizes, pass},
		{target{nil, kib, kib, 0, 0.1}, testSizes, pass},
		{target{nil, kib, kib, 0, 0.11}, testSizes, miss},
		{target{[]string{"peer"}, 8, mib, 1, 1}, []int{8, kib, mib}, incomplete},
		{target{[]string{"peer", "absent"}, 8, mib, 1, 1}, testSizes, incomplete},
	} {
		assert.Equal(t, c.outcome, result.judge(c.target, c.sizes).Outcome, "%+v", c)
	}
}

func TestTurnByTurnComparesLikeWithLike(t *testing.T) {
	entry := func(name string, rounds ...float64) Entry {
		return Entry{Name: name, Ours: name == subject, Cells: []Cell{{Bytes: 8, RoundsUs: rounds}}}
	}
	// The machine slows tenfold, once between goccl's round and the peer's.
	result := RowResult{Sizes: []int{8, kib}, Entries: []Entry{
		entry(subject, 1, 10, 10), entry("peer", 2, 2, 20), entry("slower", 3, 30, 30), entry("stopped", 0.1),
	}}
	assert.Equal(t, map[int]float64{8: 2}, result.turnByTurn())
}

func TestFailuresLoseNobodyElsesResults(t *testing.T) {
	contestantThat := func(name string, samples []sample, err error) contestant {
		run := func(context.Context, job) ([]sample, error) { return samples, err }
		return contestant{name: name, settings: []setting{{limit: time.Minute, run: run}}}
	}
	result := runRace(t, RowResult{}, contestantThat("crashes", nil, errors.New("boom")),
		contestantThat("lies", []sample{{Bytes: 8, Wrong: 1, RoundsUs: []float64{0.1}}}, nil), testGoccl, testPeer)
	assert.Empty(t, result.entry("lies").Cells)
	assert.Len(t, result.entry("peer").Cells, 2)

	results := Results{Format: formatVersion, Rows: []RowResult{result}}
	require.ErrorContains(t, failures(results), "crashes failed")
	require.ErrorContains(t, failures(results), "lies failed")
	stem := filepath.Join(t.TempDir(), "host")
	require.NoError(t, save(stem, results))
	table, err := os.ReadFile(stem + ".md")
	require.NoError(t, err)
	assert.Contains(t, string(table), "| peer | 4.00 | 10.0 |")
	assert.Contains(t, string(table), "1 wrong elements at 8 B")
	require.NoError(t, writePlot(stem+".png", results))
	assert.FileExists(t, stem+".png")
	saved, err := readEarlier(stem + ".json")
	require.NoError(t, err)
	assert.Equal(t, result, saved[""])
}

func TestStoppedPeerKeepsWhatItPrinted(t *testing.T) {
	ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, errTooSlow)
	defer cancel()
	samples, err := runPeer(ctx, job{}, nil, []string{"sh", "-c", "echo noise; echo result 8 0 1.5 2; sleep 600 & wait"})
	require.ErrorIs(t, err, errTooSlow)
	assert.Equal(t, []sample{{Bytes: 8, RoundsUs: []float64{1.5, 2}}}, samples)
}

func TestSelection(t *testing.T) {
	o, err := parseOptions([]string{"host", "--rows", "2-shm", "--only", "go*", "--sizes", "1m,8"})
	require.NoError(t, err)
	rows, err := o.apply(hostSuite(&tools{}).rows)
	require.NoError(t, err)
	require.Len(t, rows, 3)
	assert.Equal(t, []int{8, mib}, rows[0].sizes)
	assert.Len(t, rows[0].contestants, 1)

	_, err = selection{rows: []string{"typo"}}.apply(gpuSuite(&tools{}).rows)
	require.ErrorContains(t, err, "ipc: goccl")
	for _, size := range []string{"", "K", "7", "-8", "8KK"} {
		_, err := parseSizes([]string{size})
		assert.Error(t, err, size)
	}
}

func TestSuitesTakeAnyRanksAndPatterns(t *testing.T) {
	require.Len(t, quickSuite(&tools{}).rows, 4*2*6)
	rows, err := selection{rows: []string{"paced-*-tcp"}}.apply(quickSuite(&tools{ranks: []int{3, 5}}).rows)
	require.NoError(t, err)
	require.Len(t, rows, 2)
	assert.Equal(t, []string{"openmpi-bound", "openmpi-unbound"}, rows[1].targets[0].against)
	assert.Equal(t, "all_reduce:0.003", job{op: rows[1].op, compute: rows[1].compute}.args()[0])

	for args, want := range map[string]string{
		"builds": "needs --base", "quick --base x": "no other", "host --ranks 3": "fixed", "quick --ranks 1": "2 or more", "gpu --bind": "threads",
	} {
		_, err := parseOptions(strings.Fields(args))
		assert.ErrorContains(t, err, want, args)
	}
}

func TestAResidentThatCannotStartSaysWhy(t *testing.T) {
	r := &resident{layout: layout{ranks: 2}, command: []string{"sh", "-c", "echo no slots >&2; exit 1"}}
	_, err := (&tools{scratch: t.TempDir()}).runResident(t.Context(), r, job{})
	require.ErrorContains(t, err, "no slots")
}
