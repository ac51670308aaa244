package nccl

import (
	"context"
	"fmt"
	"math"

	"github.com/goccl/goccl/comm"
	"github.com/goccl/goccl/internal/fault"
	"github.com/goccl/goccl/internal/span"
	"github.com/goccl/goccl/mem"
)

// A Kind names a function that moves data.
type Kind int

// The Kinds, in the order of bridge.h.
const (
	AllReduce Kind = iota
	Reduce
	ReduceScatter
	Broadcast
	AllGather
	AllToAll
	Gather
	Scatter
	Send
	Recv
)

func (k Kind) String() string {
	return "nccl" + [...]string{"AllReduce", "Reduce", "ReduceScatter", "Broadcast", "AllGather", "AlltoAll", "Gather", "Scatter", "Send", "Recv"}[k]
}

// These are indexed by ncclDataType_t and ncclRedOp_t.
var (
	types     = [...]mem.DType{mem.I8, mem.U8, mem.I32, mem.U32, mem.I64, mem.U64, mem.F16, mem.F32, mem.F64, mem.BF16, mem.F8E4M3, mem.F8E5M2}
	operators = [...]comm.Op{comm.Sum, comm.Prod, comm.Max, comm.Min, comm.Avg}
)

// A Call holds the arguments of one such function.
type Call struct {
	Kind       Kind
	Comm       Handle
	Stream     uintptr
	Send, Recv uintptr
	Count      uint64
	Type, Op   int
	Peer       int // or the root
	// Scaled makes a sum a PreMulSum.
	Scaled bool
	Scalar Scalar
}

// A staging says where a call's source is copied or scaled to, before the call proper.
type staging int

const (
	unstaged staging = iota
	intoRecv
	intoScratch
)

// A step is a Call that has been checked.
type step struct {
	Call
	comm     *Comm
	dtype    mem.DType
	dst, src mem.Buffer
	staging  staging
}

func (l *Library) check(call *Call) (s step, err error) {
	s.Call = *call
	if s.comm, err = l.Comm(call.Comm); err == nil {
		err = s.check()
	}
	if err != nil {
		return step{}, fmt.Errorf("%v: %w", call.Kind, err)
	}
	return s, nil
}

func (s *step) check() error {
	rank, size, _, err := s.comm.Describe()
	switch {
	case err != nil:
		return err
	case s.comm.revoked.Load() || s.comm.finalized.Load():
		return usagef("the communicator has been finalized, revoked, or shrunk with NCCL_SHRINK_ABORT")
	case s.Type < 0 || s.Type >= len(types):
		return fault.Invalidf("%d is not a data type", s.Type)
	case s.Peer < 0 || s.Peer >= size:
		return checkPlace(s.Peer, size)
	case s.Count > math.MaxInt/8/uint64(size):
		return fault.Invalidf("%d is not a possible count", s.Count)
	case s.Count == 0:
		return nil
	}
	s.dtype = types[s.Type]
	count := int(s.Count)
	if s.Kind > ReduceScatter {
		// NCCL moves these as bytes, so ranks may differ in the type, and buffers need no alignment.
		s.dtype, count = mem.U8, count*s.dtype.Size()
	}
	sends, recvs := s.shares(rank, size)
	if s.src, err = s.wrap(s.Send, sends*count); err != nil {
		return fmt.Errorf("sendbuff: %w", err)
	}
	if s.Recv == s.Send && recvs == sends {
		s.dst = s.src // which spares the driver's check
	} else if s.dst, err = s.wrap(s.Recv, recvs*count); err != nil {
		return fmt.Errorf("recvbuff: %w", err)
	}
	return s.chooseStaging()
}

// wrap asks the driver about a buffer. The engine need not ask again, which would add a tenth to the call.
func (s *step) wrap(addr uintptr, count int) (mem.Buffer, error) {
	b, err := s.comm.gpu.Wrap(addr, s.dtype, count)
	v := span.Opaque(b).View()
	v.Checked = true
	return mem.Buffer(span.Hide(v)), err
}

// shares returns how many times Count each of this rank's buffers holds.
func (s *step) shares(rank, size int) (sends, recvs int) {
	atRoot := 0
	if rank == s.Peer {
		atRoot = 1
	}
	switch s.Kind {
	case Reduce:
		return 1, atRoot
	case ReduceScatter:
		return size, 1
	case Broadcast:
		return atRoot, 1
	case AllGather:
		return 1, size
	case AllToAll:
		return size, size
	case Gather:
		return 1, atRoot * size
	case Scatter:
		return atRoot * size, 1
	case Send:
		return 1, 0
	case Recv:
		return 0, 1
	}
	return 1, 1
}

// fills reports whether the call proper writes to this rank's memory.
func (s step) fills() bool { return s.dst.Len() > 0 && (s.Kind != Broadcast || s.src.Len() == 0) }

func bytesIn(b mem.Buffer) int { return b.Len() * b.DType().Size() }

func (s *step) chooseStaging() error {
	overlap := s.src.Len() > 0 && s.dst.Len() > 0 && s.Send < s.Recv+uintptr(bytesIn(s.dst)) && s.Recv < s.Send+uintptr(bytesIn(s.src))
	switch {
	case s.Scaled && s.src.Len() != s.dst.Len(), s.Kind == AllToAll && overlap:
		s.staging = intoScratch
	case s.Scaled, s.Kind == Broadcast && s.src.Len() > 0 && s.Send != s.Recv:
		if overlap && s.Send != s.Recv {
			return fault.Invalidf("sendbuff and recvbuff overlap: to work in place they must be equal")
		}
		s.staging = intoRecv
	}
	if s.Scaled && s.Scalar.Addr != 0 {
		if _, err := s.comm.gpu.Wrap(s.Scalar.Addr, s.dtype, 1); err != nil {
			return fmt.Errorf("the scalar of PreMulSum: %w", err)
		}
	}
	return nil
}

// stage queues the copy or the scaling of the source to addr, which then is the source.
func (s *step) stage(stream, addr uintptr) (err error) {
	gpu := s.comm.gpu
	if s.Scaled {
		err = gpu.Scale(stream, addr, s.Send, s.dtype, s.src.Len(), s.Scalar)
	} else {
		err = gpu.Copy(stream, addr, s.Send, bytesIn(s.src))
	}
	if err == nil {
		s.src, err = s.wrap(addr, s.src.Len())
	}
	return err
}

// start makes the call on a stream's view, or on the Comm of a group.
func (s *step) start(ctx context.Context, c *comm.Comm) *comm.Request {
	const tag = 0 // NCCL pairs messages by their order alone
	switch s.Kind {
	case AllReduce:
		return comm.StartAllReduce(ctx, c, s.dst, s.src, operators[s.Op])
	case Reduce:
		return comm.StartReduce(ctx, c, s.dst, s.src, operators[s.Op], s.Peer)
	case ReduceScatter:
		return comm.StartReduceScatter(ctx, c, s.dst, s.src, operators[s.Op])
	case Broadcast:
		return comm.StartBroadcast(ctx, c, s.dst, s.Peer)
	case AllGather:
		return comm.StartAllGather(ctx, c, s.dst, s.src)
	case AllToAll:
		return comm.StartAllToAll(ctx, c, s.dst, s.src)
	case Gather:
		return comm.StartGather(ctx, c, s.dst, s.src, s.Peer)
	case Scatter:
		return comm.StartScatter(ctx, c, s.dst, s.src, s.Peer)
	case Send:
		return comm.StartSend(ctx, c, s.src, s.Peer, tag)
	default:
		return comm.StartRecv(ctx, c, s.dst, s.Peer, tag)
	}
}
