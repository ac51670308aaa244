package p2p

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/internal/link"
)

// An Extent is Count elements of a Region from Offset, both in elements of the exposed buffer.
type Extent struct {
	Region        Handle
	Offset, Count int
}

// A list of extents travels in parts, each of which can be read by itself. A part is a series
// of groups, whose extents have one Region and one count, as the pages of a cache do:
//
//	2 bytes    the number of extents, plus namesRegion if a Handle follows
//	16 bytes   the Handle, unless it is that of the group before
//	8 bytes    the count
//	8 bytes    for each extent, its offset
//
// No byte moves before the whole list is checked, so the fields are made for speed, not size.
const (
	namesRegion = 1 << 15
	wordSize    = 8
	maxHeading  = 2 + handleSize + wordSize

	// maxExtents bounds a list after merging, and the unanswered lists of a Conn together.
	maxExtents = 1 << 20
	// maxPart leaves room in a frame for the data of a small Write.
	maxPart = link.MaxPayload - maxInline
)

var le = binary.LittleEndian

// An extentList is a list of extents as it travels.
type extentList struct {
	encoded []byte
	starts  []int // of the parts in encoded; there is at least one
	length  int   // in extents
}

// encode sets l to the extents, of which it merges those that continue each other. They
// must hold count elements.
func (l *extentList) encode(extents []Extent, count int) error {
	total := 0
	for i := range extents {
		x := &extents[i]
		if x.Offset < 0 || x.Count < 0 || x.Count > math.MaxInt-max(x.Offset, total) {
			return fault.Invalidf("extent %d has the offset %d and the count %d", i, x.Offset, x.Count)
		}
		total += x.Count
	}
	if total != count {
		return fault.Invalidf("the extents hold %d elements, and the buffer %d", total, count)
	}
	l.encoded, l.starts, l.length = l.encoded[:0], append(l.starts[:0], 0), 0
	for region := (*Handle)(nil); len(extents) > 0; {
		if len(l.encoded)+maxHeading+wordSize > l.partLimit() {
			l.starts, region = append(l.starts, len(l.encoded)), nil
		}
		region, extents = &extents[0].Region, l.addGroup(extents, region)
	}
	if l.length > maxExtents {
		return fault.Invalidf("%d extents are left after merging, and one call takes at most %d", l.length, maxExtents)
	}
	return nil
}

func (l *extentList) partLimit() int { return l.starts[len(l.starts)-1] + maxPart }

// addGroup encodes the first extents, after a group of the Region before. It returns the rest.
func (l *extentList) addGroup(extents []Extent, before *Handle) []Extent {
	region, heading, flag := &extents[0].Region, len(l.encoded), 0
	count, _ := merge(extents)
	encoded := append(l.encoded, 0, 0)
	if before == nil || *before != *region {
		encoded, flag = append(encoded, region.id[:]...), namesRegion
	}
	encoded = le.AppendUint64(encoded, uint64(count))
	n := 0
	for room := (l.partLimit() - len(encoded)) / wordSize; n < room && len(extents) > 0 && extents[0].Region == *region; n++ {
		merged, used := merge(extents)
		if merged != count {
			break
		}
		encoded, extents = le.AppendUint64(encoded, uint64(extents[0].Offset)), extents[used:]
	}
	le.PutUint16(encoded[heading:], uint16(n|flag))
	l.encoded, l.length = encoded, l.length+n
	return extents
}

// merge returns the count of the first extents that continue each other, and how many they are.
func merge(extents []Extent) (count, used int) {
	first := &extents[0]
	count, used = first.Count, 1
	for used < len(extents) && extents[used].Offset == first.Offset+count && extents[used].Region == first.Region {
		count += extents[used].Count
		used++
	}
	return count, used
}

func (l *extentList) part(i int) []byte {
	if i == len(l.starts)-1 {
		return l.encoded[l.starts[i]:]
	}
	return l.encoded[l.starts[i]:l.starts[i+1]]
}

var errBadList = errors.New("it sent a malformed list of extents")

// An extentGroup is a group of a list. Its count, its offsets and their sums are not negative.
type extentGroup struct {
	region  Handle
	count   int
	offsets []int
	highest int // of the offsets
}

// decode reads the group at the start of a part's rest, and returns what follows. Unless it is
// the first, g holds the group before.
func (g *extentGroup) decode(rest []byte, first bool) ([]byte, error) {
	if len(rest) < 2 {
		return nil, errBadList
	}
	heading, rest := int(le.Uint16(rest)), rest[2:]
	switch {
	case heading&namesRegion != 0 && len(rest) >= handleSize:
		g.region, rest = Handle{[handleSize]byte(rest)}, rest[handleSize:]
	case heading&namesRegion != 0 || first:
		return nil, errBadList
	}
	n := heading &^ namesRegion
	if n == 0 || len(rest) < (1+n)*wordSize {
		return nil, errBadList
	}
	count, rest := le.Uint64(rest), rest[wordSize:]
	var highest uint64
	offsets := resize(g.offsets, n)
	for i := range offsets {
		offset := le.Uint64(rest[i*wordSize:])
		offsets[i], highest = int(offset), max(highest, offset)
	}
	if count > math.MaxInt || highest > math.MaxInt-count {
		return nil, errBadList
	}
	g.count, g.offsets, g.highest = int(count), offsets, int(highest)
	return rest[n*wordSize:], nil
}
