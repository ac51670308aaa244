package p2p

// A transferTable names the receives that expect bulk data. A name holds an index
// and a generation, so that chunks of a cancelled transfer find nothing.
type transferTable struct {
	slots      []*request
	free       []uint32
	generation uint32
}

func (t *transferTable) add(r *request) { t.assign(t.reserve(), r) }

// reserve returns a name, for assign or release.
func (t *transferTable) reserve() uint64 {
	index := uint32(len(t.slots))
	if last := len(t.free) - 1; last >= 0 {
		index, t.free = t.free[last], t.free[:last]
	} else {
		t.slots = append(t.slots, nil)
	}
	t.generation = max(t.generation+1, 1)
	return uint64(t.generation)<<32 | uint64(index)
}

func (t *transferTable) assign(name uint64, r *request) { t.slots[uint32(name)], r.transfer = r, name }

func (t *transferTable) release(name uint64) {
	t.slots[uint32(name)] = nil
	t.free = append(t.free, uint32(name))
}

func (t *transferTable) find(name uint64) *request {
	if index := uint32(name); index < uint32(len(t.slots)) {
		if r := t.slots[index]; r != nil && r.transfer == name {
			return r
		}
	}
	return nil
}

func (t *transferTable) remove(r *request) {
	if r.transfer != 0 {
		t.release(r.transfer)
		r.transfer = 0
	}
}

func (t *transferTable) inUse() bool { return len(t.free) < len(t.slots) }
