package testenv

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"testing"
)

// StartMinIO runs a MinIO server without buckets until the test ends, and returns
// its URL. It takes AWSKey and AWSSecret. env holds further NAME=value settings.
func StartMinIO(t testing.TB, env ...string) string {
	t.Helper()
	address := fmt.Sprintf("127.0.0.1:%d", FreePort(t))
	cmd := exec.Command("minio", "server", "--quiet", "--address", address, "--certs-dir", t.TempDir(), t.TempDir())
	cmd.Env = append(os.Environ(), "MINIO_ROOT_USER="+AWSKey, "MINIO_ROOT_PASSWORD="+AWSSecret, "MINIO_UPDATE=off", "MINIO_BROWSER=off")
	cmd.Env = append(cmd.Env, env...)
	Start(t, cmd)
	awaitHTTP(t, "http://"+address+"/minio/health/cluster")
	return "http://" + address
}

// awaitHTTP waits until a GET answers 200.
func awaitHTTP(t testing.TB, url string) {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	Eventually(t, url, func() bool {
		reply, err := client.Get(url)
		return err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusOK
	})
}
