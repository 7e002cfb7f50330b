//go:build integration

package mongo_test

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/testenv"
)

func (f *fixture) expectHistoryLost(reason string) {
	f.Helper()
	if err := f.runOnce(); !errors.Is(err, etl.ErrHistoryLost) || !strings.Contains(err.Error(), reason) {
		f.Fatalf("got %v, want ErrHistoryLost with %q", err, reason)
	}
}

func (f *fixture) reset() {
	f.Helper()
	task := f.newTask()
	check(f, errors.Join(task.Reset(f.Context(), ""), task.Close()))
}

func (f *fixture) latestWrite() (at bson.Timestamp) {
	reply, err := f.db.RunCommand(f.Context(), bson.M{"ping": 1}).Raw()
	check(f, err)
	at.T, at.I = reply.Lookup("operationTime").Timestamp()
	return at
}

// A restored disk has the same replica set id and the same collections, and its server takes any resume token.
func TestRestoredBackup(t *testing.T) {
	t.Parallel()
	server := testenv.StartMongo(t)
	streamed, snapshot, untouched := newFixture(t, server, "items"), newFixture(t, server, "items"), newFixture(t, server, "items")
	all := []*fixture{streamed, snapshot, untouched}
	noise := newFixture(t, server)
	for _, f := range all {
		f.put("items", 1, "kept")
	}
	streamed.expect(table{"items/1": "kept"})
	restore := server.Backup(t)

	for _, f := range []*fixture{streamed, snapshot} {
		f.put("items", 2, "lost")
		// A write elsewhere leaves the position at no event, which the server cannot check.
		noise.put("other", 1, f.db.Name())
		f.expect(table{"items/1": "kept", "items/2": "lost"})
	}
	untouched.expect(table{"items/1": "kept"})
	restore()
	for _, f := range all {
		f.put("items", 3, "new")
	}
	for _, f := range []*fixture{streamed, snapshot} {
		f.expectHistoryLost("lacks a change")
		f.reset()
		f.expect(table{"items/1": "kept", "items/3": "new"})
	}

	// This database lost nothing, and neither does a restart.
	untouched.expect(table{"items/1": "kept", "items/3": "new"})
	server.Kill(t)
	server.Start(t)
	untouched.put("items", 4, "later")
	untouched.expect(table{"items/1": "kept", "items/3": "new", "items/4": "later"})
}

// startWithReader starts a server with a database "shop", and returns a fixture
// that writes as root and follows as a user who has only the role read.
func startWithReader(t *testing.T, args ...string) *fixture {
	keyFile := filepath.Join(t.TempDir(), "key")
	check(t, os.WriteFile(keyFile, []byte("dummykey"), 0o600))
	server := testenv.StartMongo(t, append(args, "--keyFile", keyFile)...)
	server.Command(t, "admin", `{"createUser":"root","pwd":"hunter2","roles":["root"]}`)
	f := newFixture(t, server, "items")
	f.db = connect(t, "mongodb://root:hunter2@"+server.Address+"/admin").Database("shop")
	check(t, f.db.RunCommand(t.Context(), bson.D{{Key: "createUser", Value: "reader"}, {Key: "pwd", Value: "hunter2"}, {Key: "roles", Value: bson.A{"read"}}}).Err())
	f.mongo.URL = "mongodb://reader:hunter2@" + server.Address + "/shop"
	return f
}

// The role read cannot see the replica set's id.
func TestAnotherDeployment(t *testing.T) {
	t.Parallel()
	first := startWithReader(t, "--oplogSize", "1", "--syncdelay", "1", "--setParameter", "minSnapshotHistoryWindowInSeconds=0")
	other := startWithReader(t)
	other.put("items", 1, "other")
	first.put("items", 1, "first")
	first.put("items", 2, "first")
	want := table{"items/1": "first", "items/2": "first"}
	fresh := func() *fixture {
		f := newFixture(t, first.server, "items")
		f.db, f.mongo = first.db, first.mongo
		return f
	}
	moveToOther := func(f *fixture, reason string) {
		f.Helper()
		// Otherwise the position would be ahead of the other server, which is enough to refuse it.
		latest := first.latestWrite()
		testenv.Eventually(t, "the other server's clock to pass", func() bool {
			other.put("noise", 1, time.Now())
			return other.latestWrite().After(latest)
		})
		f.mongo = other.mongo
		f.expectHistoryLost(reason)
	}

	// The client would carry a running stream over to the other server by itself.
	t.Run("WhileFollowing", func(t *testing.T) {
		f := fresh()
		address := startSwitch(t, first.server.Address)
		f.mongo.URL = "mongodb://reader:hunter2@" + address.front + "/shop?directConnection=true"
		f.task.Retry.Attempts = 0
		task, done := f.newTask(), make(chan error, 1)
		go func() { done <- task.Run(t.Context()) }()
		f.await(want)
		other.put("noise", 0, 1)
		address.switchTo(other.server.Address)
		if err := <-done; !errors.Is(err, etl.ErrHistoryLost) {
			t.Errorf("got %v, want ErrHistoryLost", err)
		}
	})

	recent := fresh()
	recent.expect(want)
	first.put("items", 3, "first")
	want["items/3"] = "first"
	recent.expect(want)
	moveToOther(recent, "lacks a change")

	// No write to the database is left in the oplog, so only its collection can tell.
	first.rollOplog(func() {})
	quiet := fresh()
	quiet.expect(want)
	moveToOther(quiet, `the collection "items" is not the one`)
}

// addressSwitch forwards connections to one server or another, as a load balancer does.
type addressSwitch struct {
	front string

	mu     sync.Mutex
	target string
	open   []net.Conn
}

func startSwitch(t *testing.T, target string) *addressSwitch {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	s := &addressSwitch{front: listener.Addr().String(), target: target}
	var running sync.WaitGroup
	forward := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				s.switchTo("")
				return
			}
			s.mu.Lock()
			s.open = append(s.open, client)
			if server, err := net.Dial("tcp", s.target); err == nil {
				running.Go(func() { forward(server, client) })
				running.Go(func() { forward(client, server) })
			}
			s.mu.Unlock()
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
	return s
}

// switchTo ends the open connections, and sends new ones to target.
func (s *addressSwitch) switchTo(target string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, conn := range s.open {
		_ = conn.Close()
	}
	s.target, s.open = target, nil
}
