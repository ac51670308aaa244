package auth

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"time"
)

// WireVersion numbers everything that ranks send to each other.
const WireVersion = 6

// The handshake is four messages of fixed size, with big-endian numbers:
//
//	dialler   opening  magic, version, nonce
//	listener  opening  magic, version, nonce
//	dialler   proof    hello, encryption, job tag, key tag
//	listener  verdict  reason, encryption, key tag
//
// Each tag is an HMAC-SHA256 of all the bytes before it, in both directions.
// Every version, present and future, starts with magic and version, and answers
// another version's opening with its own. If the two ends agree on
// encryption, the key exchange follows.
const (
	// The newline makes line-based servers, such as HTTP's, answer at once.
	magic = "goccl\n"

	prefixBytes  = len(magic) + 2
	nonceBytes   = 16
	helloBytes   = 1 + 16 + 4 + 4 + 8 + 8
	tagBytes     = 32
	proofBytes   = helloBytes + 1 + 2*tagBytes
	verdictBytes = 2 + tagBytes

	labelJob, labelDialler, labelListener = 'J', 'D', 'L'
)

// A Purpose says what a connection will carry.
type Purpose uint8

// The purposes of a connection.
const (
	Gossip Purpose = iota + 1
	Roster
	Control
	Data
	Shm
	Status
	Meet  // two endpoints introduce themselves
	Arena // a rank fetches the memory that a Comm shares
)

// ToolRank is the Hello.From of a tool, which is no rank.
const ToolRank = -1

// A Hello is what the dialler says about itself and its connection.
type Hello struct {
	Purpose Purpose
	Roster  [16]byte
	// From is the dialling rank, or -1 for a tool. To is the rank it means to reach.
	From, To int
	// Index and Token are the caller's own.
	Index int
	Token uint64
}

func appendHello(b []byte, h Hello) []byte {
	b = append(b, byte(h.Purpose))
	b = append(b, h.Roster[:]...)
	b = binary.BigEndian.AppendUint32(b, uint32(h.From))
	b = binary.BigEndian.AppendUint32(b, uint32(h.To))
	b = binary.BigEndian.AppendUint64(b, uint64(h.Index))
	return binary.BigEndian.AppendUint64(b, h.Token)
}

func parseHello(b [helloBytes]byte) Hello {
	return Hello{
		Purpose: Purpose(b[0]),
		Roster:  [16]byte(b[1:]),
		From:    int(int32(binary.BigEndian.Uint32(b[17:]))),
		To:      int(int32(binary.BigEndian.Uint32(b[21:]))),
		Index:   int(binary.BigEndian.Uint64(b[25:])),
		Token:   binary.BigEndian.Uint64(b[33:]),
	}
}

// GreetConn performs the dialler's side of the handshake and reads nothing beyond
// it. It returns the connection to use from then on: conn itself, or conn with
// encryption on top. Closing either closes both. If the two ends do not belong
// together the error is a *Refusal. After any error the caller must close conn.
func GreetConn(ctx context.Context, conn net.Conn, creds Credentials, hello Hello) (net.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
	h := &handshake{conn: conn, creds: creds}
	var greeted net.Conn
	err := h.greet(hello)
	if err == nil {
		greeted, err = h.encrypt(conn, asDialler)
	}
	if !stop() {
		return nil, ctx.Err()
	}
	return greeted, err
}

// A handshake is one end's state.
type handshake struct {
	conn       io.ReadWriter
	creds      Credentials
	transcript []byte     // all bytes so far, in both directions
	agreed     encryption // known with the verdict
}

func (h *handshake) greet(hello Hello) error {
	if err := h.sendOpening(); err != nil {
		return err
	}
	if err := h.readOpening(); err != nil {
		return err
	}
	start := len(h.transcript)
	h.transcript = append(appendHello(h.transcript, hello), byte(h.creds.encryption))
	h.appendTag(h.creds.job, labelJob)
	h.appendTag(h.creds.proof, labelDialler)
	if err := h.sendFrom(start); err != nil {
		return err
	}
	return h.readVerdict()
}

func (h *handshake) sendOpening() error {
	var nonce [nonceBytes]byte
	rand.Read(nonce[:])
	start := len(h.transcript)
	h.transcript = append(h.transcript, magic...)
	h.transcript = binary.BigEndian.AppendUint16(h.transcript, WireVersion)
	h.transcript = append(h.transcript, nonce[:]...)
	return h.sendFrom(start)
}

func (h *handshake) readOpening() error {
	prefix, err := h.read(prefixBytes)
	if err != nil {
		return err
	}
	if string(prefix[:len(magic)]) != magic {
		return refuse(NotGoccl)
	}
	if version := int(binary.BigEndian.Uint16(prefix[len(magic):])); version != WireVersion {
		return &Refusal{Reason: WrongVersion, Rank: -1, Version: version}
	}
	_, err = h.read(nonceBytes)
	return err
}

// readProof returns the dialler's hello, which holds only if the reason is admitted.
func (h *handshake) readProof() (Hello, Reason, error) {
	proof, err := h.read(proofBytes)
	if err != nil {
		return Hello{}, 0, err
	}
	hello, end := parseHello([helloBytes]byte(proof)), len(h.transcript)
	wanted := encryption(proof[helloBytes])
	switch {
	case !h.tagHolds(h.creds.proof, labelDialler, end):
		return hello, WrongKey, nil
	case !h.tagHolds(h.creds.job, labelJob, end-tagBytes):
		return hello, WrongJob, nil
	case wanted != either && wanted != h.creds.encryption:
		return hello, WrongEncryption, nil
	}
	return hello, admitted, nil
}

func (h *handshake) sendVerdict(reason Reason) error {
	start := len(h.transcript)
	h.transcript = append(h.transcript, byte(reason))
	if reason == WrongKey {
		// A stranger gets nothing to test guesses of the secret against.
		h.transcript = append(h.transcript, make([]byte, verdictBytes-1)...)
	} else {
		h.agreed = h.creds.encryption
		h.transcript = append(h.transcript, byte(h.agreed))
		h.appendTag(h.creds.proof, labelListener)
	}
	return h.sendFrom(start)
}

func (h *handshake) readVerdict() error {
	verdict, err := h.read(verdictBytes)
	switch {
	case err != nil:
		return err
	case !h.tagHolds(h.creds.proof, labelListener, len(h.transcript)):
		return refuse(WrongKey)
	case Reason(verdict[0]) != admitted:
		return &Refusal{Reason: Reason(verdict[0]), Rank: -1, ListenerEncrypts: encryption(verdict[1]) == encrypted}
	}
	h.agreed = h.creds.encryption
	if h.agreed == either {
		h.agreed = encryption(verdict[1])
	}
	return nil
}

func (h *handshake) appendTag(key [32]byte, label byte) {
	h.transcript = append(h.transcript, sign(key, label, h.transcript)...)
}

// tagHolds checks the tag that ends at the given offset of the transcript.
func (h *handshake) tagHolds(key [32]byte, label byte, end int) bool {
	start := end - tagBytes
	return hmac.Equal(h.transcript[start:end], sign(key, label, h.transcript[:start]))
}

func (h *handshake) sendFrom(start int) error {
	if _, err := h.conn.Write(h.transcript[start:]); err != nil {
		return fmt.Errorf("handshake: %w", err)
	}
	return nil
}

func (h *handshake) read(nbytes int) ([]byte, error) {
	b := make([]byte, nbytes)
	if _, err := io.ReadFull(h.conn, b); err != nil {
		return nil, fmt.Errorf("handshake: %w", err)
	}
	h.transcript = append(h.transcript, b...)
	return b, nil
}
