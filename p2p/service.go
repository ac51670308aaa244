package p2p

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/goccl/goccl/internal/engine"
	"github.com/goccl/goccl/internal/link"
	"github.com/goccl/goccl/internal/span"
	"github.com/goccl/goccl/internal/stage"
)

// maxServedRuns bounds the runs of memory in the lists that are served for one pair. An
// extent is one run, unless its Region is a list itself.
const maxServedRuns = 2 * maxExtents

// A service is a peer's Read or Write of exposed memory. It checks the whole list before it
// moves anything. Small data in host memory is then moved at once, and any other by a run
// of one step, for which the service implements access.
type service struct {
	pair    *pair
	header  link.Header // of the ask
	memory  span.Builder
	regions []*Region // that memory is of
	extents int
	onGPU   bool

	outcome outcome
	reason  string

	run    *run
	inline []byte // the data of a small Write, while it waits for the GPU
}

// A serviceTable holds the peer's asks that have not been answered.
type serviceTable struct {
	incoming *service   // its list has more parts to come
	running  []*service // by slot

	extents, runs int // in all their lists
}

func (t *serviceTable) at(slot uint32) *service {
	if slot >= uint32(len(t.running)) {
		return nil
	}
	return t.running[slot]
}

func (t *serviceTable) dropIncoming() {
	if s := t.incoming; s != nil {
		t.incoming = nil
		s.release()
	}
}

// onAsk takes one frame of a Read or Write.
func (pr *pair) onAsk(h *link.Header, payload []byte) error {
	t := &pr.served
	s := t.incoming
	switch {
	case h.Seq >= maxAsks || t.at(h.Seq) != nil:
		return fmt.Errorf("it asked in a slot that is taken, or not among its %d", maxAsks)
	case h.Size > math.MaxInt || h.Tag > uint32(len(payload)):
		return errBadList
	case s == nil:
		s = pr.ch.e.spareServices.get()
		s.pair, s.header, t.incoming = pr, *h, s
	case s.header.Kind != h.Kind || s.header.Seq != h.Seq || s.header.Size != h.Size:
		return errors.New("it broke off a list of extents")
	}
	if err := s.addPart(payload[:h.Tag]); err != nil || h.Flags&flagMore != 0 {
		return err
	}
	data, inline := payload[h.Tag:], h.Kind == frameWrite && s.header.Flags&flagInline != 0
	switch {
	case inline && (uint64(len(data)) != h.Size || len(data) > maxInline), !inline && len(data) > 0:
		return errors.New("it sent the wrong amount of data with a list of extents")
	case s.outcome == outcomeDone && uint64(s.memory.Len()) != h.Size:
		return errors.New("its extents do not add up to its buffer")
	}
	t.incoming = nil
	s.begin(data)
	return nil
}

// addPart checks extents and adds their memory. It stops at the first that it refuses.
func (s *service) addPart(part []byte) (err error) {
	t := &s.pair.served
	var region *Region
	for g := &s.pair.ch.e.extents; len(part) > 0 && s.outcome == outcomeDone; {
		if part, err = g.decode(part, region == nil); err != nil {
			return err
		}
		s.extents += len(g.offsets)
		t.extents += len(g.offsets)
		if t.extents > maxExtents {
			return fmt.Errorf("it has asked for more than %d extents at once", maxExtents)
		}
		if region == nil || region.handle != g.region {
			region = s.use(g.region)
		}
		if region != nil {
			s.addGroup(region, g)
		}
	}
	return nil
}

// use returns the Region of a Handle, or refuses the ask and returns nil.
func (s *service) use(handle Handle) *Region {
	region, h := s.pair.ch.e.regions[handle], &s.header
	switch {
	case region == nil:
		s.refuse(outcomeInvalid, "it has no Region with that Handle: the Region is closed, or another Endpoint's")
	case h.Kind == frameRead && region.access&Readable == 0:
		s.refuse(outcomeInvalid, "the Region is not Readable")
	case h.Kind == frameWrite && region.access&Writable == 0:
		s.refuse(outcomeInvalid, "the Region is not Writable")
	case h.Size > 0 && region.count > 0 && region.buf.Type != h.Sig.Type:
		s.refuse(outcomeWrongType, "the Region holds %v, and the buffer %v", region.buf.Type, h.Sig.Type)
	default:
		if region.last != s {
			region.last, s.regions = s, append(s.regions, region)
			region.users++
		}
		return region
	}
	return nil
}

func (s *service) addGroup(region *Region, g *extentGroup) {
	size, onGPU := region.buf.Type.Size(), region.buf.OnGPU()
	switch {
	case g.highest+g.count > region.count:
		s.refuse(outcomeInvalid, "the extent of %d elements at offset %d is outside its Region of %d", g.count, g.highest, region.count)
	case g.count == 0:
	case uint64(g.count*size) > (s.header.Size-uint64(s.memory.Len()))/uint64(len(g.offsets)):
		s.refuse(outcomeInvalid, "the extents hold more than the buffer")
	case s.memory.Len() > 0 && onGPU != s.onGPU:
		s.refuse(outcomeInvalid, "some of the extents are in host memory and others on a GPU: use a call for each")
	default:
		t, before := &s.pair.served, s.memory.Runs()
		s.memory.AddParts(region.buf.Span, size, g.offsets, g.count, before+maxServedRuns-t.runs)
		s.onGPU = onGPU
		t.runs += s.memory.Runs() - before
		if t.runs > maxServedRuns {
			s.refuse(outcomeInvalid, "the Conn's pending extents cover more than %d separate pieces of memory", maxServedRuns)
		}
	}
}

func (s *service) refuse(o outcome, format string, args ...any) {
	s.outcome, s.reason = o, fmt.Sprintf(format, args...)
}

// begin serves an ask whose list is complete.
func (s *service) begin(data []byte) {
	pr, memory, reads := s.pair, s.memory.Span(), s.header.Kind == frameRead
	e := pr.ch.e
	showOrder()
	if s.outcome == outcomeDone && memory.OnGPU() && e.gpu.Err() != nil {
		s.refuse(outcomeAborted, "%v", e.gpu.Err())
	}
	switch {
	case s.outcome != outcomeDone:
		s.answer(0, []byte(s.reason))
	case reads && isInline(memory):
		s.answer(flagInline, e.gather(nil, memory))
	case !reads && !memory.OnGPU() && len(data) == memory.Len:
		(&stage.Target{Buf: memory}).Store(0, data)
		s.answer(0, nil)
	default:
		s.inline = e.payloads.clone(data)
		s.startRun(memory, reads)
		return
	}
	s.release()
}

func (s *service) startRun(memory span.Span, reads bool) {
	pr, t := s.pair, &s.pair.served
	if missing := int(s.header.Seq) + 1 - len(t.running); missing > 0 {
		t.running = append(t.running, make([]*service, missing)...)
	}
	t.running[s.header.Seq] = s

	x, schedule := engine.Exchange{}, recvSchedule
	if reads {
		x.Send.Buf.Span, schedule = memory, sendSchedule
	} else {
		x.Recv.Buf.Span = memory
	}
	pr.ch.e.calls++
	pr.ch.e.services++
	s.run = pr.ch.newExchange(nil, &x, schedule)
	s.run.access = s
	pr.start(s.run)
}

func (s *service) post(r *request) {
	pt := s.pair.port
	r.send, r.size, r.seq = s.header.Kind == frameRead, r.Buf.Len, s.header.Seq
	switch {
	case !r.beginAt(pt):
	case pt.left != nil:
		r.strand()
	case r.send:
		r.onGrant(&s.header)
	case s.inline != nil:
		r.matched = true
		r.accept(&s.header, s.inline)
	default:
		r.matched = true
		pt.ch.e.transfers.add(r)
		pt.peer.send(&link.Header{Kind: frameProceed, Flags: r.wishes(), Seq: r.seq, Size: uint64(r.size), ID: r.transfer}, nil, false)
	}
}

func (s *service) retire(err error) {
	pr, e := s.pair, s.pair.ch.e
	pr.served.running[s.header.Seq] = nil
	e.services--
	e.endCall()
	e.payloads.put(s.inline)
	if err == nil {
		s.answer(0, nil)
		s.release()
		return
	}
	s.refuse(outcomeAborted, "%.*s", maxReason, err)
	s.answer(0, []byte(s.reason))
	s.letGo() // and is not reused, since revoked pieces in the link still refer to its list
}

func (s *service) answer(flags link.FrameFlags, payload []byte) {
	showOrder()
	if pr := s.pair; pr.ch.err == nil {
		pr.port.peer.send(&link.Header{Kind: frameAnswer, Flags: flags, Seq: s.header.Seq, Tag: uint32(s.outcome)}, payload, false)
	}
}

// letGo gives up the service's Regions, and its share of the limits.
func (s *service) letGo() {
	t := &s.pair.served
	t.extents -= s.extents
	t.runs -= s.memory.Runs()
	s.leaveRegions()
}

func (s *service) leaveRegions() {
	for _, region := range s.regions {
		region.users--
		if region.last == s {
			region.last = nil
		}
	}
	clear(s.regions)
	s.regions = s.regions[:0]
}

func (s *service) release() {
	e := s.pair.ch.e
	s.letGo()
	s.memory.Reset()
	*s = service{memory: s.memory, regions: s.regions}
	e.spareServices.put(s)
}

func (pr *pair) onCancel(h *link.Header) error {
	if pr.served.incoming != nil {
		return errors.New("it broke off a list of extents")
	}
	if s := pr.served.at(h.Seq); s != nil { // else the answer is on its way
		s.run.abandon(errors.New("the call was cancelled"))
	}
	return nil
}

// stopServing ends the services that use a Region.
func (pr *pair) stopServing(region *Region) {
	if s := pr.served.incoming; s != nil && slices.Contains(s.regions, region) {
		s.refuse(outcomeInvalid, "the Region is closed")
		s.leaveRegions()
	}
	for _, s := range pr.served.running {
		if s != nil && slices.Contains(s.regions, region) {
			s.run.abandon(errors.New("the Region was closed meanwhile"))
		}
	}
}
