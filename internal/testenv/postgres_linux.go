package testenv

import (
	"os"
	"os/exec"
	"syscall"
)

// unprivileged has cmd end with the test binary and, since PostgreSQL refuses
// root, gives it and its folder to the user "nobody" where that is needed.
func unprivileged(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT}
	if os.Geteuid() != 0 {
		return nil
	}
	const nobody = 65534
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	return os.Chown(cmd.Dir, nobody, nobody)
}
