//go:build integration && unix

package pgstate_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/config"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/etl/etl/host/pgstate"
	"github.com/etl/etl/internal/parquettest"
	"github.com/etl/etl/internal/testenv"
)

// replica is a process that reaches PostgreSQL through a cable of its own.
type replica struct {
	cmd             *exec.Cmd
	input           io.Writer
	cable           sync.RWMutex // while it is locked, nothing passes and nothing is closed
	commits, pauses atomic.Int32
}

func startReplica(t *testing.T, name string, server *testenv.Postgres) *replica {
	r, address := new(replica), fmt.Sprint("127.0.0.1:", server.Port)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			if far, err := net.Dial("tcp", address); err == nil {
				go r.carry(near, far)
				go r.carry(far, near)
			}
		}
	}()
	r.cmd = exec.Command(os.Args[0], nodeArgument, name, strings.Replace(server.URL("postgres"), address, listener.Addr().String(), 1))
	r.input, err = r.cmd.StdinPipe()
	must(t, err)
	output, err := r.cmd.StdoutPipe()
	must(t, err)
	r.cmd.Stderr = t.Output()
	testenv.Start(t, r.cmd)
	go func() {
		for in := bufio.NewScanner(output); in.Scan(); {
			map[string]*atomic.Int32{"commit": &r.commits, "paused": &r.pauses}[in.Text()].Add(1)
		}
	}()
	return r
}

func (r *replica) carry(to, from net.Conn) {
	defer to.Close()
	for buf := make([]byte, 32<<10); ; {
		n, readErr := from.Read(buf)
		r.cable.RLock()
		_, err := to.Write(buf[:n])
		r.cable.RUnlock()
		if readErr != nil || err != nil {
			return
		}
	}
}

func TestFailover(t *testing.T) {
	testenv.IsolateAWS(t, testenv.StartMinIO(t))
	aws, err := config.LoadDefaultConfig(t.Context())
	must(t, err)
	client := awss3.NewFromConfig(aws, func(o *awss3.Options) {
		o.DisableLogOutputChecksumValidationSkipped = true
		o.UsePathStyle, o.HTTPClient = true, &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	})
	_, err = client.CreateBucket(t.Context(), &awss3.CreateBucketInput{Bucket: new("lake")})
	must(t, err)
	server := testenv.StartPostgres(t)
	url := server.URL("postgres")
	pool := newPool(t, url)
	testenv.PSQL(t, url, "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, 2000), 0")

	writing, stop := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	defer writer.Wait()
	defer stop()
	writer.Go(func() {
		for random := rand.New(rand.NewPCG(1, 1)); writing.Err() == nil; time.Sleep(10 * time.Millisecond) {
			if _, err := pool.Exec(t.Context(), fmt.Sprintf(`INSERT INTO t VALUES (%d, 0) ON CONFLICT (id) DO UPDATE SET n = t.n + 1;
				DELETE FROM t WHERE id = %d`, random.IntN(4000), random.IntN(4000))); err != nil {
				t.Error(err)
			}
		}
	})

	replicas := map[string]*replica{}
	for _, name := range []string{"a", "b", "c"} {
		replicas[name] = startReplica(t, name, server)
	}
	observer := pgstate.New(pgstate.Config{Pool: pool, Task: "task"})
	// working waits until a node other than the given one is responsible and commits.
	working := func(except string) (name string) {
		commits := map[string]int32{}
		for name, r := range replicas {
			commits[name] = r.commits.Load()
		}
		testenv.Eventually(t, "a node to commit", func() bool {
			name, err = observer.Holder(t.Context())
			must(t, err)
			return name != "" && name != except && replicas[name].commits.Load() > commits[name]
		})
		return name
	}
	takeOver := func(fault, from string) {
		start := time.Now()
		to := working(from)
		t.Logf("%s: %s took over from %s in %v", fault, to, from, time.Since(start).Round(time.Millisecond))
		if time.Since(start) > 10*time.Second {
			t.Errorf("%s: work resumed only after %v", fault, time.Since(start))
		}
	}

	name := working("")
	must(t, replicas[name].cmd.Process.Kill())
	takeOver("kill", name)
	replicas[name] = startReplica(t, name, server)

	name = working("")
	func() {
		replicas[name].cable.Lock()
		defer replicas[name].cable.Unlock()
		takeOver("cut connection", name)
	}()

	for _, step := range []string{"stage", "record", "publish"} {
		name = working("")
		r := replicas[name]
		pauses := r.pauses.Load()
		fmt.Fprintln(r.input, step)
		testenv.Eventually(t, "the node to pause", func() bool { return r.pauses.Load() > pauses })
		takeOver("pause before "+step, name)
		working(name) // by now the files that the paused node knows have been replaced
		must(t, r.cmd.Process.Signal(syscall.SIGCONT))
	}

	for range 3 {
		working("")
	}
	stop()
	writer.Wait()
	want := strings.Split(testenv.PSQL(t, url, `SELECT 't/' || id || '=' || n FROM t ORDER BY 1`), "\n")
	testenv.Eventually(t, "the table to equal the source", func() bool { return slices.Equal(readLake(t, client), want) })
	for name, r := range replicas {
		if pid, _ := syscall.Wait4(r.cmd.Process.Pid, nil, syscall.WNOHANG, nil); pid != 0 {
			t.Errorf("node %s has given up", name)
		}
	}
}

// readLake returns the rows of all Parquet files, or nil if a commit got in the way.
func readLake(t *testing.T, client *awss3.Client) (rows []string) {
	list, err := client.ListObjectsV2(t.Context(), &awss3.ListObjectsV2Input{Bucket: new("lake"), Prefix: new("t/")})
	must(t, err)
	for _, object := range list.Contents {
		got, err := client.GetObject(t.Context(), &awss3.GetObjectInput{Bucket: new("lake"), Key: object.Key})
		if err != nil {
			return nil
		}
		data, err := io.ReadAll(got.Body)
		must(t, errors.Join(err, got.Body.Close()))
		for _, row := range parquettest.Decode(t, *object.Key, data) {
			rows = append(rows, fmt.Sprintf("%s=%s", row.Values["_id"], row.Values["n"]))
		}
	}
	slices.Sort(rows)
	return rows
}
