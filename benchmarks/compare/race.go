package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"slices"
	"time"
)

const trialRounds = 3

var errTooSlow = errors.New("stopped at its time limit")

// A race runs the contestants of one row in turn.
type race struct {
	suite
	row      row
	earlier  RowResult // an earlier run, whose choices replace the trial
	entrants []*entrant
}

// An entrant is a contestant with its results so far.
type entrant struct {
	contestant
	Entry
}

func (r *race) run(ctx context.Context) RowResult {
	for _, c := range r.row.contestants {
		e := &entrant{contestant: c, Entry: Entry{Name: c.name, Ours: c.ours}}
		r.entrants = append(r.entrants, e)
		if c.prepare != nil {
			if err := c.prepare(ctx); err != nil {
				e.record(err)
				continue
			}
		}
		r.chooseSettings(ctx, e)
	}
	r.dropHopeless()
	for pass := range r.passes {
		for i := range r.entrants {
			if pass%2 == 1 { // so that a steady drift favours nobody
				i = len(r.entrants) - 1 - i
			}
			r.takeTurn(ctx, r.entrants[i], pass)
		}
	}
	result := RowResult{Name: r.row.name, Title: r.row.title, Op: r.row.op, Ranks: r.row.ranks, Sizes: r.row.sizes}
	for _, e := range r.entrants {
		e.Cells = slices.DeleteFunc(e.Cells, func(c Cell) bool { return len(c.RoundsUs) == 0 })
		for i := range e.Cells {
			e.Cells[i].TimeUs = median(e.Cells[i].RoundsUs)
		}
		result.Entries = append(result.Entries, e.Entry)
	}
	if !slices.ContainsFunc(r.entrants, func(e *entrant) bool { return e.oneTurn }) {
		result.TurnByTurn = result.turnByTurn()
	}
	return result
}

// chooseSettings gives e a cell for each size that it can run. The trial's rounds
// count for nothing else, since the best of several tries flatters.
func (r *race) chooseSettings(ctx context.Context, e *entrant) {
	if r.reuseChoices(e) {
		return
	}
	if len(e.settings) == 1 && (e.ours || r.dropAbove == 0) {
		for _, size := range r.row.sizes {
			e.Cells = append(e.Cells, Cell{Bytes: size, Setting: e.settings[0].name})
		}
		return
	}
	for _, s := range e.settings {
		sizes := slices.DeleteFunc(slices.Clone(r.row.sizes), func(size int) bool { return s.maxBytes > 0 && size > s.maxBytes })
		for _, got := range r.start(ctx, e, s, sizes, trialRounds) {
			tried := Cell{Bytes: got.Bytes, Setting: s.name, RoundsUs: got.RoundsUs, TimeUs: median(got.RoundsUs), TrialOnly: true}
			if best := e.cell(got.Bytes); best == nil {
				e.Cells = append(e.Cells, tried)
			} else if tried.TimeUs < best.TimeUs {
				*best = tried
			}
		}
	}
}

func (r *race) reuseChoices(e *entrant) bool {
	earlier := r.earlier.entry(e.name)
	if earlier == nil || e.ours || slices.ContainsFunc(r.row.sizes, func(size int) bool { return !slices.Contains(r.earlier.Sizes, size) }) {
		return false
	}
	for _, c := range earlier.Cells {
		if !slices.ContainsFunc(e.settings, func(s setting) bool { return s.name == c.Setting }) {
			e.Notes = append(e.Notes, fmt.Sprintf("has a new trial, since the earlier run's setting %q is not one of its own", c.Setting))
			return false
		}
	}
	e.Notes = append(e.Notes, "settings from an earlier run")
	for _, size := range r.row.sizes {
		if c := earlier.cell(size); c != nil && !c.TrialOnly {
			e.Cells = append(e.Cells, Cell{Bytes: size, Setting: c.Setting})
		}
	}
	return true
}

// dropHopeless leaves a peer that cannot be the fastest with its trial's figure,
// and clears the others' for the passes.
func (r *race) dropHopeless() {
	for _, size := range r.row.sizes {
		var tried []*Cell
		fastest := math.Inf(1)
		for _, e := range r.entrants {
			if c := e.cell(size); c != nil && c.TrialOnly {
				tried, fastest = append(tried, c), min(fastest, c.TimeUs)
			}
		}
		for _, c := range tried {
			if r.dropAbove == 0 || c.TimeUs <= r.dropAbove*fastest {
				*c = Cell{Bytes: size, Setting: c.Setting}
			}
		}
	}
}

func (r *race) takeTurn(ctx context.Context, e *entrant, pass int) {
	rounds := r.rounds
	if e.oneTurn {
		rounds *= r.passes
	}
	if e.oneTurn && pass > 0 || e.ours && len(e.Errors) > 0 {
		return
	}
	for _, s := range e.settings {
		var sizes []int
		for _, c := range e.Cells {
			if c.Setting == s.name && !c.TrialOnly {
				sizes = append(sizes, c.Bytes)
			}
		}
		for _, got := range r.start(ctx, e, s, sizes, rounds) {
			c := e.cell(got.Bytes)
			c.RoundsUs = append(c.RoundsUs, got.RoundsUs...)
		}
	}
}

// start runs one program, records its failures, and returns its correct samples.
func (r *race) start(ctx context.Context, e *entrant, s setting, sizes []int, rounds int) (correct []sample) {
	if len(sizes) == 0 || ctx.Err() != nil {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, s.limit, fmt.Errorf("%w of %v", errTooSlow, s.limit))
	defer cancel()
	began := time.Now()
	roundTime := max(r.roundTime, r.row.compute*(2*callsAfterComputing+1)/2)
	samples, err := s.run(ctx, job{r.row.op, r.row.compute, r.row.ranks, sizes, rounds, roundTime})
	log.Printf("%s: %s: %.1f s (%s)", r.row.name, e.name, time.Since(began).Seconds(), describe(s.name))
	if err != nil {
		e.record(fmt.Errorf("%s: %w", describe(s.name), err))
	}
	for _, got := range samples {
		switch {
		case !slices.Contains(sizes, got.Bytes):
			e.record(fmt.Errorf("it measured %d bytes, which was not asked for", got.Bytes))
		case got.Wrong > 0:
			e.record(fmt.Errorf("%s: %d wrong elements at %s", describe(s.name), got.Wrong, sizeName(got.Bytes)))
		default:
			correct = append(correct, got)
		}
	}
	return correct
}

// record notes a failure. A peer that runs out of time is slow, not broken.
func (e *entrant) record(err error) {
	log.Printf("%s: %v", e.name, err)
	if !errors.Is(err, errTooSlow) || e.ours {
		e.Errors = append(e.Errors, err.Error())
	} else if !slices.Contains(e.Notes, err.Error()) {
		e.Notes = append(e.Notes, err.Error())
	}
}
