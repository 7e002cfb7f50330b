package etltest

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/etl/etl"
)

// StoreHarness is an empty store.
type StoreHarness struct {
	// Store may be an [etl.Lease], which the suite acquires and releases.
	Store etl.Store
	// Reopen closes the store and opens its data again, as a restart does. It is
	// nil for a store that is not durable.
	Reopen func() etl.Store
	// Patience limits each subtest. The default is two minutes.
	Patience time.Duration
}

func (h StoreHarness) patience() time.Duration { return h.Patience }

// TestStore checks that a store keeps the contract of [etl.Store] and, for one
// node, that of [etl.Lease]. It calls setup once for each subtest.
func TestStore(t *testing.T, setup func(t *testing.T) StoreHarness) {
	t.Helper()
	runSuite(t, storeRules(), setup)
}

func storeRules() []rule[StoreHarness] {
	r := func(name string, check func(*storeTrial), contract string) rule[StoreHarness] {
		return rule[StoreHarness]{name, contract, func(tr *trial, h StoreHarness) {
			s := &storeTrial{trial: tr, StoreHarness: h, truth: map[string][]byte{}, random: rand.NewChaCha8([32]byte{})}
			s.must("Validate", validate(h.Store))
			s.acquire()
			defer func() { s.release() }()
			check(s)
		}}
	}
	return []rule[StoreHarness]{
		r("Methods", (*storeTrial).methods, methodsContract),
		r("Writes", (*storeTrial).writes, "Get gives the last value applied, or nil. An empty value deletes. The map is the caller's again after Apply."),
		r("Bytes", (*storeTrial).oddBytes, "keys are 1 to 1,024 arbitrary bytes, compared bytewise, and values are any bytes."),
		r("Scan", (*storeTrial).ranges, "Scan visits from <= key < to in bytewise order, until visit returns false. An empty to means no end."),
		r("Atomic", (*storeTrial).atomic, "the store is safe for concurrent use, and a Scan sees all of an Apply or none of it."),
		r("Reopen", (*storeTrial).reopen, "what Apply wrote is there after a restart."),
		r("Lease", (*storeTrial).lease, "Holder names the node that has acquired a Lease, and Apply fails without it."),
	}
}

type storeTrial struct {
	*trial
	StoreHarness
	truth   map[string][]byte
	random  *rand.ChaCha8
	release func()
}

func (s *storeTrial) acquire() {
	s.release = func() {}
	if lease, ok := s.Store.(etl.Lease); ok {
		_, release, err := lease.Acquire(s.ctx)
		s.must("Acquire", err)
		s.release = func() {
			s.release = func() {}
			release()
		}
	}
}

func (s *storeTrial) noise(n int) []byte {
	b := make([]byte, n)
	_, _ = s.random.Read(b) // it never fails
	return b
}

// apply writes, and checks the keys written and the store as a whole.
func (s *storeTrial) apply(writes map[string][]byte) {
	for key, value := range writes {
		s.truth[key] = bytes.Clone(value)
		if len(value) == 0 {
			delete(s.truth, key)
		}
	}
	keys := slices.Sorted(maps.Keys(writes))
	s.must("Apply", s.Store.Apply(s.ctx, writes))
	clear(writes)
	for _, key := range keys[:min(len(keys), 100)] {
		got, err := s.Store.Get(s.ctx, key)
		s.must("Get", err)
		want := s.truth[key]
		if !bytes.Equal(got, want) || want == nil && got != nil {
			s.failf("Get(%.40q) gave %.40q (nil: %t), want %.40q", key, got, got == nil, want)
		}
	}
	s.scan("", "", -1)
}

// scan checks a range, stopping after limit keys unless that is negative.
func (s *storeTrial) scan(from, to string, limit int) {
	want := slices.DeleteFunc(slices.Sorted(maps.Keys(s.truth)), func(key string) bool { return key < from || to != "" && key >= to })
	if limit >= 0 {
		want = want[:min(limit, len(want))]
	}
	var got, wrong []string
	s.must("Scan", s.Store.Scan(s.ctx, from, to, func(key string, value []byte) bool {
		got = append(got, key)
		if !bytes.Equal(value, s.truth[key]) {
			wrong = append(wrong, key)
		}
		return len(got) != limit
	}))
	if !slices.Equal(got, want) {
		s.failf("Scan(%q, %q) visited %.300s, want %.300s", from, to, few(got), few(want))
	}
	if len(wrong) > 0 {
		s.failf("Scan gave wrong values for %.300s", few(wrong))
	}
}

func (s *storeTrial) methods() {
	checkMethods[etl.Validator](s.trial, s.Store)
	checkMethods[etl.Lease](s.trial, s.Store)
}

func (s *storeTrial) writes() {
	s.apply(map[string][]byte{})
	s.apply(map[string][]byte{"a": []byte("1"), "b": []byte("2"), "c": []byte("3"), "never written": nil})
	kept, err := s.Store.Get(s.ctx, "a")
	s.must("Get", err)
	s.apply(map[string][]byte{"a": []byte("4"), "b": nil, "c": {}})
	s.apply(map[string][]byte{"b": []byte("5")})
	if string(kept) != "1" {
		s.failf("a value from Get changed to %q after later writes", kept)
	}
}

func (s *storeTrial) oddBytes() {
	writes := map[string][]byte{"large": s.noise(4 << 20), "zero": {0}, string(s.noise(1024)): {1}}
	for _, key := range []string{"\x00", "a", "A", "a ", "a\x00", "a\x00b", "B", "é", "e\u0301", "\xff", "\xff\xff", "%", "_", `\`, "'", "/", ".."} {
		writes[key] = s.noise(9)
	}
	s.apply(writes)
}

func (s *storeTrial) ranges() {
	random := rand.New(s.random)
	key := func() string {
		b := make([]byte, 1+random.IntN(6))
		for i := range b {
			b[i] = "\x00Aa\x80\xff"[random.IntN(5)]
		}
		return string(b)
	}
	// The first batch is large, to pass any page size that a store scans by.
	for _, size := range []int{8000, 50, 50, 50} {
		writes := map[string][]byte{}
		for range size {
			writes[key()] = s.noise(random.IntN(4))
		}
		s.apply(writes)
		for range 5 {
			s.scan(key(), key(), -1)
			s.scan(key(), "", 1+random.IntN(20))
			s.scan("", key(), -1)
		}
	}
	keys := slices.Sorted(maps.Keys(s.truth))
	s.scan(keys[1], keys[3], -1)
	s.scan(keys[1], keys[1], -1)
}

func (s *storeTrial) atomic() {
	const keys = 50
	var writers errgroup.Group
	for writer := range 2 {
		writers.Go(func() (err error) {
			for i := 0; i < 15 && err == nil; i++ {
				writes := map[string][]byte{}
				for key := range keys {
					writes[fmt.Sprint(writer, "/", key)] = fmt.Append(nil, writer, "/", i)
				}
				err = s.Store.Apply(s.ctx, writes)
			}
			return err
		})
	}
	done := make(chan error, 1)
	go func() { done <- writers.Wait() }()
	defer func() { s.must("a concurrent Apply", <-done) }()
	for finished := false; !finished; {
		finished = len(done) > 0
		counts := map[string]int{}
		s.must("a concurrent Scan", s.Store.Scan(s.ctx, "", "", func(_ string, value []byte) bool {
			counts[string(value)]++
			return true
		}))
		for _, n := range counts {
			if n != keys {
				s.failf("a Scan saw %d of the %d writes of one Apply", n, keys)
			}
		}
		time.Sleep(100 * time.Microsecond)
	}
}

func (s *storeTrial) reopen() {
	if s.Reopen == nil {
		s.skip("the harness has no Reopen")
	}
	s.apply(map[string][]byte{"kept": {1}, "deleted": {2}})
	s.apply(map[string][]byte{"deleted": nil})
	s.release()
	s.Store = s.Reopen()
	s.acquire()
	s.scan("", "", -1)
}

func (s *storeTrial) lease() {
	holder, err := optional[etl.Lease](s.trial, s.Store).Holder(s.ctx)
	s.must("Holder", err)
	if holder == "" {
		s.failf("Holder is empty while the lease is held")
	}
	s.release()
	if s.Store.Apply(s.ctx, map[string][]byte{"late": {1}}) == nil {
		s.failf("Apply succeeded after the lease was released")
	}
	s.acquire()
	s.apply(map[string][]byte{"again": {1}})
}
