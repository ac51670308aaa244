package fault

import (
	"fmt"
	"strings"
)

// NameRanks writes sorted ranks as "rank 3" or "ranks 1-4, 7".
func NameRanks(ranks []int) string {
	if len(ranks) == 1 {
		return fmt.Sprintf("rank %d", ranks[0])
	}
	const maxRuns = 32
	var runs []string
	for len(ranks) > 0 && len(runs) < maxRuns {
		var run string
		run, ranks = CutRun(ranks)
		runs = append(runs, run)
	}
	text := "ranks " + strings.Join(runs, ", ")
	if len(ranks) > 0 {
		text += fmt.Sprintf(" and %d more", len(ranks))
	}
	return text
}

// CutRun writes the consecutive numbers that start a list as "3" or "1-4", and
// returns the rest. The list must not be empty.
func CutRun(sorted []int) (run string, rest []int) {
	n := 1
	for n < len(sorted) && sorted[n] == sorted[0]+n {
		n++
	}
	if n == 1 {
		return fmt.Sprint(sorted[0]), sorted[1:]
	}
	return fmt.Sprintf("%d-%d", sorted[0], sorted[n-1]), sorted[n:]
}
