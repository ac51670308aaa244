package launcher

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
)

// launcherProcess names the process that started all of this host's ranks: the
// nearest ancestor without the variable that it gives them, since a wrapper
// script may stand between. Without /proc it is the parent.
func launcherProcess(variable string) string {
	pid := os.Getppid()
	for hasVariable(pid, variable) {
		parent := parentOf(pid)
		if parent <= 0 {
			break
		}
		pid = parent
	}
	return "pid" + strconv.Itoa(pid)
}

func hasVariable(pid int, name string) bool {
	environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	return bytes.Contains(append([]byte{0}, environ...), []byte("\x00"+name+"="))
}

// parentOf returns 0 if it cannot tell.
func parentOf(pid int) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := bytes.Cut(status, []byte("\nPPid:"))
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	parent, _ := strconv.Atoi(string(bytes.TrimSpace(line)))
	return parent
}
