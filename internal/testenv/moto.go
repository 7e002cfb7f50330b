package testenv

import (
	"os/exec"
	"strconv"
	"testing"
)

// StartMoto runs moto, which stands in for SQS, until the test ends, and returns its URL.
func StartMoto(t testing.TB) string {
	t.Helper()
	port := strconv.Itoa(FreePort(t))
	Start(t, exec.Command("moto_server", "-H", "127.0.0.1", "-p", port))
	awaitHTTP(t, "http://127.0.0.1:"+port+"/moto-api/data.json")
	return "http://127.0.0.1:" + port
}
