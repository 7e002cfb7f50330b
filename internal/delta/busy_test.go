//go:build integration

package delta

import (
	"strings"
	"testing"
	"time"
)

func TestBusyLogStaysBounded(t *testing.T) {
	const files, perRound = 3, 700
	for name, retention := range map[string]time.Duration{"default": 0, "a week": defaultRetention} {
		t.Run(name, func(t *testing.T) {
			m := newStore()
			l, n := New(m, "T", Options{Clock: m.clock, DeletionVectors: true, Retention: retention}), 0
			round := func() (calls, bytes int) {
				m.calls, m.bytes = 0, 0
				for range perRound {
					n++
					// At this pace, the versions pass their limits of age and number together.
					m.clock.Advance(minLogRetention / maxVersions)
					commit(t, l, mark(files, n))
				}
				return m.calls, m.bytes
			}
			round()
			round()
			calls, bytes := round()
			if laterCalls, laterBytes := round(); laterCalls > calls*13/10 || laterBytes > bytes*13/10 {
				t.Errorf("%d commits took %d calls and %d bytes, and later %d and %d", perRound, calls, bytes, laterCalls, laterBytes)
			}
			if tombstones := len(m.read(t).tombstones); tombstones > 2*maxTombstones {
				t.Errorf("%d commits left %d tombstones", n, tombstones)
			}
			versions, least := 0, maxVersions
			for path := range m.files {
				if strings.HasSuffix(path, commitSuffix) {
					versions++
				}
			}
			if retention > 0 {
				least = n
			}
			if versions < least || versions > least*3/2 {
				t.Errorf("%d commits left %d versions", n, versions)
			}
		})
	}
}

// VACUUM would delete an old vector at once, under the readers of the last version, if that had no tombstone.
func TestLongLivedVectorKeepsItsTombstone(t *testing.T) {
	const files = 200
	m := newStore()
	l := New(m, "T", Options{Clock: m.clock, DeletionVectors: true})
	for n := 1; n <= 11; n++ {
		if n == 3 {
			m.clock.Advance(30 * 24 * time.Hour)
		}
		commit(t, l, mark(files, n))
	}
	tombstones := m.read(t).tombstones
	if len(tombstones) != files || tombstones[fileID{"file0", "u2"}] == nil {
		t.Errorf("the checkpoint has %d tombstones, and not just those of the old vectors", len(tombstones))
	}
}
