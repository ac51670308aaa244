package cpu

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A meeting is a Chore that holds each worker until it is adjourned.
type meeting struct {
	came      atomic.Int32
	adjourned chan struct{}
}

func (m *meeting) Work(*Worker) bool {
	m.came.Add(1)
	<-m.adjourned
	return false
}

func TestACrewWakesAWorkerForEachJobAndSleepsAgain(t *testing.T) {
	const patience, tick = 30 * time.Second, time.Millisecond
	c, m := StartCrew(3, nil), &meeting{adjourned: make(chan struct{})}
	defer c.Stop()
	c.Add(m)
	c.Summon(1)
	require.False(t, c.Working(), "one job is the caller's")
	for _, step := range []struct{ jobs, workers int }{{2, 2}, {2, 2}, {100, 3}} {
		c.Summon(step.jobs)
		require.Eventually(t, func() bool { return int(m.came.Load()) == step.workers }, patience, tick)
		require.Equal(t, step.workers, c.Present())
	}
	close(m.adjourned)
	require.Eventually(t, func() bool { return !c.Working() }, patience, tick)

	c.Remove(m)
	before := m.came.Load()
	c.Summon(3)
	require.Eventually(t, func() bool { return !c.Working() }, patience, tick)
	require.Equal(t, before, m.came.Load())
}

// A treadmill is a Chore that always has work.
type treadmill struct{ steps atomic.Int64 }

func (m *treadmill) Work(*Worker) bool {
	m.steps.Add(1)
	return true
}

func TestABusyChoreStarvesNoOther(t *testing.T) {
	c := StartCrew(1, nil)
	defer c.Stop()
	var own, other treadmill
	for _, m := range []*treadmill{&own, &other} {
		c.Add(m)
		defer c.Remove(m)
	}
	c.Summon(2)
	require.Eventually(t, func() bool { return own.steps.Load() > roundsPerTour }, 30*time.Second, time.Millisecond)
	require.Positive(t, other.steps.Load())
}

func TestACrewLeavesCoresThatAreSetAside(t *testing.T) {
	c, m := StartCrew(3, nil), &meeting{adjourned: make(chan struct{})}
	defer c.Stop()
	defer close(m.adjourned)
	c.Add(m)
	for _, aside := range []int{3, 1, 0} {
		c.SetAside(aside)
		c.Summon(100)
		require.EqualValues(t, 3-aside, c.awake.Load())
	}
}

func TestACallerWithUrgentWorkHelpsOnlyASmallCrew(t *testing.T) {
	const jobs = 16
	for _, test := range []struct {
		workers       int
		urgent, helps bool
	}{{4, false, true}, {3, true, true}, {4, true, false}, {8, false, false}} {
		c, m := StartCrew(test.workers, nil), &meeting{adjourned: make(chan struct{})}
		c.Add(m)
		c.SetUrgent(test.urgent)
		c.Summon(jobs)
		assert.Eventually(t, func() bool { return c.Present() == test.workers }, time.Minute, time.Millisecond)
		assert.Equal(t, test.helps, c.NeedsHelp(jobs), "%+v", test)
		close(m.adjourned)
		c.Stop()
	}
}
