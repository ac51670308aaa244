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
		n := 1
		for n < len(ranks) && ranks[n] == ranks[0]+n {
			n++
		}
		run := fmt.Sprint(ranks[0])
		if n > 1 {
			run += fmt.Sprintf("-%d", ranks[n-1])
		}
		runs, ranks = append(runs, run), ranks[n:]
	}
	text := "ranks " + strings.Join(runs, ", ")
	if len(ranks) > 0 {
		text += fmt.Sprintf(" and %d more", len(ranks))
	}
	return text
}
