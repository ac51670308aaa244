package p2p

import (
	"github.com/goccl/goccl/internal/call"
	"github.com/goccl/goccl/internal/span"
)

// A Message is one half of a program's point-to-point call.
type Message struct {
	Buf       span.View
	Peer, Tag int
}

// An exchange is a Send, a Recv or both.
type exchange struct {
	future     *Future
	send, recv Request
	open       int
}

// Exchange carries out the call f, which sends, receives or does both. The lock must be held.
func (g *Group) Exchange(f *Future, send, recv *Message) {
	lone := send == nil
	if send, recv = f.tryExchange(send, recv); send == nil && recv == nil {
		f.Resolve(nil)
		return
	}
	x := g.e.messagePool.Get()
	*x = exchange{future: f}
	err := x.prepare(&x.recv, recv, call.Recv)
	if err == nil {
		err = x.prepare(&x.send, send, call.Send)
	}
	if err != nil {
		if x.recv.gate != nil {
			x.recv.gate.Release()
		}
		f.Resolve(err)
		return
	}
	if send != nil {
		g.Send(&x.send)
	} else if lone {
		f.recv = &x.recv
	}
	if recv != nil {
		g.recvUser(&x.recv)
	}
}

func (x *exchange) prepare(r *Request, m *Message, kind call.Kind) (err error) {
	if m == nil {
		return nil
	}
	x.open++
	x.future.Bytes += m.Buf.Len
	r.Owner, r.user, r.Peer, r.Tag, r.Buf = x, true, m.Peer, m.Tag, m.Buf.Span
	r.Sig = call.Signature{Kind: kind, Type: m.Buf.Type, Count: uint64(m.Buf.Count())}
	r.Cold = m.Buf.Len >= ColdSize
	r.gate, err = x.future.group.Admit(&m.Buf)
	return err
}

// ColdSize is the size from which a buffer is taken to be too large for the cache.
const ColdSize = 8 << 20

// Finished implements Owner.
func (x *exchange) Finished(r *Request) {
	f := x.future
	if x.open--; x.open > 0 {
		if r.send && r.Err != nil && !x.recv.matched {
			x.recv.abort(r.Err) // the reply to a message that never left
		}
		return
	}
	if recv := &x.recv; recv.peer != nil {
		f.status = Status{Source: recv.Peer, Tag: recv.Tag}
		if recv.Err == nil && recv.size > 0 {
			f.status.Count = recv.size / recv.Sig.Type.Size()
		}
	}
	err := x.send.Err
	if err == nil {
		err = x.recv.Err
	}
	x.send.Buf, x.recv.Buf = span.Span{}, span.Span{}
	f.group.e.messagePool.Put(x)
	f.Resolve(err)
}
