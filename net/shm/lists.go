package shm

import (
	"sync"
	"sync/atomic"

	"github.com/goccl/goccl/internal/span"
)

// lentLists holds the list behind each loan of GPU memory that is one, by the loan's number.
// Only a reader in the writer's process is lent those. A ring cannot carry them, since the
// garbage collector must see the pointers.
type lentLists [maxLoans]atomic.Pointer[span.List]

// listsByRing is where such a reader finds the writer's *lentLists, under their ring's magic.
var listsByRing sync.Map

// shareLists precedes the writer's first loan.
func (l *peerLink) shareLists() {
	if l.peer.SameProcess {
		l.loans.lists = new(lentLists)
		listsByRing.Store(l.out.magic, l.loans.lists)
	}
}

// findLists returns the writer's lists, or nil if it has closed.
func (l *peerLink) findLists() *lentLists {
	found, _ := listsByRing.Load(l.in.magic)
	lists, _ := found.(*lentLists)
	return lists
}

func (l *peerLink) withdrawLists() {
	if l.loans.lists != nil {
		listsByRing.Delete(l.out.magic)
	}
}

func (t *lentLists) set(number uint32, list *span.List) {
	if t != nil {
		t[number].Store(list)
	}
}

func (t *lentLists) get(number uint32) *span.List {
	if t == nil {
		return nil
	}
	return t[number].Load()
}
