// Package fault defines the errors that every layer shares. Package comm
// re-exports them.
package fault

import (
	"errors"
	"fmt"
)

// The kinds of failure.
var (
	ErrInvalid   = errors.New("invalid argument")
	ErrMismatch  = errors.New("ranks disagree")
	ErrTruncated = errors.New("message truncated")
	ErrPeerLost  = errors.New("peer lost")
	ErrAborted   = errors.New("aborted")
	ErrClosed    = errors.New("closed")
)

// Invalidf returns an ErrInvalid with its cause.
func Invalidf(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrInvalid, fmt.Errorf(format, args...))
}

// A PeerError is a failure that one rank is answerable for.
type PeerError struct {
	Peer int
	Err  error
}

func (e *PeerError) Error() string { return e.Err.Error() }
func (e *PeerError) Unwrap() error { return e.Err }

// Blame returns an error of the given kind that peer is answerable for.
func Blame(peer int, kind error, format string, args ...any) error {
	return &PeerError{peer, fmt.Errorf("%w: %w", kind, fmt.Errorf(format, args...))}
}
