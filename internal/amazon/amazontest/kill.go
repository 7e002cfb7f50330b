package amazontest

import (
	"bytes"
	"context"
	"errors"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/etl/etl"
)

const childEnv = "ETL_TEST_CHILD"

// RunChild is for TestMain. In a process that a Killer started, it runs the task for the job once, and exits.
func RunChild(config func(job string) etl.Config) {
	job := os.Getenv(childEnv)
	if job == "" {
		return
	}
	task, err := etl.NewTask(config(job))
	if err == nil {
		_, err = task.RunOnce(context.Background())
		err = errors.Join(err, task.Close())
	}
	if err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

// Killer is a handler that kills a child process between a request and its reply.
type Killer struct {
	Next http.Handler

	mu      sync.Mutex
	child   *os.Process
	left    int
	serving sync.WaitGroup
}

func (k *Killer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	k.mu.Lock()
	k.left--
	child, due := k.child, k.left == 0
	if child == nil {
		k.mu.Unlock()
		panic(http.ErrAbortHandler) // from a child that is gone
	}
	k.serving.Add(1)
	k.mu.Unlock()
	defer k.serving.Done()
	if !due {
		k.Next.ServeHTTP(w, r)
		return
	}
	defer child.Kill() //nolint:errcheck // It may have ended by itself.
	k.Next.ServeHTTP(httptest.NewRecorder(), r)
}

// Run runs the test binary on a job, and kills it at its nth
// request, or never if n is 0. It reports whether the kill came before the end.
func (k *Killer) Run(t testing.TB, job string, n int) (killed bool) {
	t.Helper()
	var output bytes.Buffer
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), childEnv+"="+job), &output, &output
	k.mu.Lock()
	err := cmd.Start()
	k.child, k.left = cmd.Process, n
	k.mu.Unlock()
	if err == nil {
		err = cmd.Wait()
	}
	k.mu.Lock()
	k.child, killed = nil, n > 0 && k.left <= 0 && errors.As(err, new(*exec.ExitError)) && output.Len() == 0
	k.mu.Unlock()
	k.serving.Wait()
	if err != nil && !killed {
		t.Fatalf("the child process: %v\n%s", err, &output)
	}
	return killed
}
