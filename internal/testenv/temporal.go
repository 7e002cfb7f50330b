package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
)

// StartTemporal starts a development server on loopback and returns its address.
func StartTemporal(t testing.TB) string {
	t.Helper()
	port := fmt.Sprint(FreePort(t))
	home := "HOME=" + t.TempDir()
	server := exec.Command("temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port, "--log-level", "error")
	server.Env = append(os.Environ(), home, "TEMPORAL_VERSION_CHECK_DISABLED=true")
	Start(t, server)
	address := "127.0.0.1:" + port
	Eventually(t, "Temporal", func() bool {
		probe := exec.Command("temporal", "operator", "namespace", "describe", "--namespace", "default", "--address", address)
		probe.Env = server.Env
		return probe.Run() == nil
	})
	return address
}
