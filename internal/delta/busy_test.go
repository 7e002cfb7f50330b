//go:build integration

package delta

import (
	"strings"
	"testing"
	"time"

	"github.com/etl/etl/internal/table"
)

// The commits are ten seconds apart, so that the test passes every limit sooner.
func TestBusyLogStaysBoundedByDefault(t *testing.T) {
	const files, perRound = 12, 1000
	m := newStore()
	l, n := New(m, "T", Options{Clock: m.clock, DeletionVectors: true}), 0
	round := func() (calls, bytes int) {
		m.calls, m.bytes = 0, 0
		for range perRound {
			n++
			m.clock.Advance(10 * time.Second)
			commit(t, l, mark(files, n))
		}
		return m.calls, m.bytes
	}
	round()
	calls, bytes := round()
	if laterCalls, laterBytes := round(); laterCalls > calls*12/10 || laterBytes > bytes*12/10 {
		t.Errorf("%d commits took %d calls and %d bytes, and later %d and %d", perRound, calls, bytes, laterCalls, laterBytes)
	}
	versions := 0
	for path := range m.files {
		if strings.HasSuffix(path, commitSuffix) {
			versions++
		}
	}
	young := files * int(table.MinRetention/(10*time.Second))
	if tombstones := len(m.read(t).tombstones); versions < maxVersions || versions > maxVersions*3/2 || tombstones < young || tombstones > 2*maxTombstones {
		t.Errorf("%d commits left %d versions and %d tombstones", n, versions, tombstones)
	}
}
