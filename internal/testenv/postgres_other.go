//go:build !linux

package testenv

import "os/exec"

// unprivileged changes nothing: only in Linux containers do tests commonly run as root.
func unprivileged(*exec.Cmd) error { return nil }
