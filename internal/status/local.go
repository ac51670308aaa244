package status

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/goccl/goccl/internal/auth"
)

// Each rank hands out the Directory on an abstract Unix socket, which is how a job
// is found on its hosts, and how it is reached without rank 0.
const socketFormat = "@goccl-status-%x-%d-%d"

// A Local is a rank on this host.
type Local struct {
	// Job is the JobDigest.
	Job       uint64
	Rank, PID int
}

// JobDigest tells the jobs of a host apart.
func JobDigest(seed, job string) uint64 {
	sum := sha256.Sum256([]byte(seed + " " + job))
	return binary.BigEndian.Uint64(sum[:])
}

// Socket returns the address at which the rank hands out the Directory.
func (l Local) Socket() string { return fmt.Sprintf(socketFormat, l.Job, l.Rank, l.PID) }

// LocalCredentials admit to a Local's socket. They leave out the job's name,
// which some launchers give no outsider a way to know.
func LocalCredentials(secret []byte) auth.Credentials { return auth.NewCredentials(secret, "") }

// Locals lists those of the ranks in this network namespace that are wanted and
// that this user may inspect, in order of rank. It needs Linux's /proc.
func Locals(wanted func(Local) bool) ([]Local, error) {
	table, err := os.ReadFile("/proc/self/net/unix")
	if err != nil {
		return nil, fmt.Errorf("cannot list this host's ranks: %w", err)
	}
	var locals []Local
	for line := range strings.Lines(string(table)) {
		l, inode, ok := parseSocket(line)
		if ok && !slices.Contains(locals, l) && wanted(l) && l.holds(inode) {
			locals = append(locals, l)
		}
	}
	slices.SortFunc(locals, func(a, b Local) int { return a.Rank - b.Rank })
	return locals, nil
}

func parseSocket(line string) (l Local, inode string, ok bool) {
	const inodeField, pathField = 6, 7
	fields := strings.Fields(line)
	if len(fields) != pathField+1 {
		return Local{}, "", false
	}
	_, err := fmt.Sscanf(fields[pathField], socketFormat, &l.Job, &l.Rank, &l.PID)
	return l, fields[inodeField], err == nil && l.Socket() == fields[pathField]
}

// holds checks the socket's name, which anyone can choose, against the process.
func (l Local) holds(inode string) bool {
	descriptors, _ := filepath.Glob(procPath(l.PID, "fd/*"))
	return slices.ContainsFunc(descriptors, func(path string) bool {
		target, _ := os.Readlink(path)
		return target == "socket:["+inode+"]"
	})
}

// Mine reports whether the rank runs as this user.
func (l Local) Mine() bool {
	info, err := os.Stat(procPath(l.PID, ""))
	return err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

// stopped reports whether a signal or a debugger has halted the process.
func (l Local) stopped() bool {
	text, _ := os.ReadFile(procPath(l.PID, "status"))
	return strings.Contains(strings.ToUpper(string(text)), "\nSTATE:\tT")
}

// Environment returns a getenv for the variables with which a process started.
func Environment(pid int) (func(name string) string, error) {
	environ, err := os.ReadFile(procPath(pid, "environ"))
	if err != nil {
		return nil, fmt.Errorf("cannot read process %d: %w", pid, err)
	}
	return func(name string) string {
		for entry := range strings.SplitSeq(string(environ), "\x00") {
			if value, ok := strings.CutPrefix(entry, name+"="); ok {
				return value
			}
		}
		return ""
	}, nil
}

func procPath(pid int, name string) string { return fmt.Sprintf("/proc/%d/%s", pid, name) }
