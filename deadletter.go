package etl

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl/internal/kv"
)

// DeadLetter is a document that wrote no row because it failed. It stands until
// a later version succeeds, the document is deleted, or it is retried with success or discarded.
type DeadLetter struct {
	// ID is empty if the record was too broken to have one.
	ID         string
	Collection string
	// Transform is empty if the record was unreadable and reached none.
	Transform string
	// Place and Line say where the source read it, if the source knows.
	Place string
	Line  int
	// ScriptLine is the line of the script that failed, or 0.
	ScriptLine int
	Cause      string
	Time       time.Time
	// New is set if it was recorded in this Task's latest run.
	New bool `json:",omitempty"`

	version uint64
}

// String gives the id, the place and the cause on one line, with control characters escaped.
func (l DeadLetter) String() string {
	name := l.Place
	if l.Line > 0 {
		name += ":" + strconv.Itoa(l.Line)
	}
	if l.ID != "" && name != "" {
		name = l.ID + " (" + name + ")"
	}
	var b strings.Builder
	for _, r := range cmp.Or(name, l.ID, "a record") + ": " + l.Cause {
		if quoted := strconv.QuoteRuneToGraphic(r); !strconv.IsGraphic(r) {
			b.WriteString(quoted[1 : len(quoted)-1])
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

const maxCauseBytes = 2000

// letterID is a transform's number, 0 for none, and a hash of the document's id or place.
type letterID [3]uint64

func newLetterID(transform uint64, name string) letterID {
	h := xxh3.HashString128(name)
	return letterID{transform, h.Hi, h.Lo}
}

// placeName stands in for the id of a record that has none.
func placeName(c *Change) string { return fmt.Sprintf("\x00%s:%d", c.Place, c.Line) }

func letterKey(version uint64, id letterID) string {
	return kv.Key(deadPrefix, version, id[0], id[1], id[2])
}

func parseLetterKey(key string) (version uint64, id letterID) {
	n := len(key)
	return kv.Number(key[:n-24]), letterID{kv.Number(key[:n-16]), kv.Number(key[:n-8]), kv.Number(key)}
}

// deadLetters is the stored letters, with an index in memory since every good document must clear its own.
type deadLetters struct {
	store    Store
	versions map[letterID]uint64
}

func loadDeadLetters(ctx context.Context, store Store) (*deadLetters, error) {
	d := &deadLetters{store, map[letterID]uint64{}}
	return d, store.Scan(ctx, deadPrefix, kv.End(deadPrefix), func(key string, _ []byte) bool {
		version, id := parseLetterKey(key)
		d.versions[id] = version
		return true
	})
}

func (d *deadLetters) clear(ctx context.Context, transform uint64, id string) error {
	if len(d.versions) == 0 {
		return nil
	}
	return d.remove(ctx, newLetterID(transform, id))
}

func (d *deadLetters) remove(ctx context.Context, id letterID) error {
	version, ok := d.versions[id]
	if !ok {
		return nil
	}
	delete(d.versions, id)
	return d.store.Apply(ctx, map[string][]byte{letterKey(version, id): nil, kv.Key(bodyPrefix, version): nil})
}

// clearUnreadable removes those of the letters without a transform that match.
func (d *deadLetters) clearUnreadable(ctx context.Context, match func(*DeadLetter) bool) error {
	return d.clearWhere(ctx, func(id letterID) bool { return id[0] == 0 }, match)
}

func (d *deadLetters) clearWhere(ctx context.Context, consider func(letterID) bool, match func(*DeadLetter) bool) error {
	for id, version := range d.versions {
		if !consider(id) {
			continue
		}
		letter := DeadLetter{version: version}
		_, err := kv.GetJSON(ctx, d.store, letterKey(version, id), &letter)
		if err == nil && match(&letter) {
			err = d.remove(ctx, id)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// fail records a dead letter. r is nil if the change reached no transform.
func (s *session) fail(ctx context.Context, l *lane, r *route, version uint64, change *Change, cause error) error {
	letter := DeadLetter{
		ID: change.ID, Collection: change.Collection, Place: change.Place, Line: change.Line,
		Cause: cause.Error(), Time: s.cfg.Clock.Now().UTC(),
	}
	if len(letter.Cause) > maxCauseBytes {
		letter.Cause = strings.ToValidUTF8(letter.Cause[:maxCauseBytes], "") + "…"
	}
	if script := (*ScriptError)(nil); errors.As(cause, &script) {
		letter.ScriptLine = script.Line
	}
	name := change.ID
	if name == "" && change.Place != "" {
		name = placeName(change)
	} else if name == "" {
		name = fmt.Sprintf("\x00%d", version)
	}
	id := newLetterID(0, name)
	if r != nil {
		letter.Transform, id[0] = r.name, r.Number
	}
	// Documents that fail once more, on a retry or a refresh, must not stop the task.
	_, again := s.dead.versions[id]
	if !again || l.round == 0 {
		s.failures++
		s.lastFailure = letter
	}
	if !again && r != nil && r.Rebuild != nil && r.Rebuild.Below > 0 {
		s.rebuilt.failures++
	}
	s.cfg.Logger.Warn("dead letter", "task", s.cfg.Name, "transform", letter.Transform, "id", letter.ID, "place", letter.Place, "line", letter.Line, "cause", letter.Cause)
	if err := s.dead.remove(ctx, id); err != nil {
		return err
	}
	s.dead.versions[id] = version
	s.stats.DeadLetters++
	if r != nil {
		if err := kv.PutJSON(ctx, s.pending, kv.Key(bodyPrefix, version), storeChange(change)); err != nil {
			return err
		}
	}
	return kv.PutJSON(ctx, s.pending, letterKey(version, id), letter)
}

// nextRetried returns dead letters' documents as they were when they failed,
// which is their latest version, since a later one replaces or clears the letter.
func (s *session) nextRetried(ctx context.Context, r *route, j *job, limit int) ([]Change, error) {
	wanted := map[letterID]bool{}
	for _, id := range j.IDs {
		wanted[newLetterID(r.Number, id)] = true
	}
	var versions []uint64
	from := j.From
	j.From = j.Below
	err := s.pending.Scan(ctx, kv.Key(deadPrefix, from), kv.Key(deadPrefix, j.Below), func(key string, _ []byte) bool {
		version, id := parseLetterKey(key)
		if len(versions) == limit {
			j.From = version
			return false
		}
		if id[0] == r.Number && (len(wanted) == 0 || wanted[id]) {
			versions = append(versions, version)
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	var changes []Change
	for _, version := range versions {
		var body storedChange
		if _, err := kv.GetJSON(ctx, s.pending, kv.Key(bodyPrefix, version), &body); err != nil {
			return nil, err
		}
		if r.wants(body.Collection) {
			changes = append(changes, body.change())
		}
	}
	return changes, nil
}

// DeadLetters yields the committed dead letters, oldest first. It may be used while the task runs.
func (t *Task) DeadLetters(ctx context.Context) iter.Seq2[DeadLetter, error] {
	return func(yield func(DeadLetter, error) bool) {
		store, err := t.openStore()
		old := uint64(math.MaxUint64)
		t.observe(func(o *observed) {
			if o.begun {
				old = o.firstVersion
			}
		})
		for from := uint64(0); err == nil; {
			var page []DeadLetter
			if page, err = readLetters(ctx, store, from); len(page) == 0 {
				break
			}
			for _, letter := range page {
				if letter.New, from = letter.version > old, letter.version+1; !yield(letter, nil) {
					return
				}
			}
		}
		if err != nil {
			yield(DeadLetter{}, err)
		}
	}
}

func readLetters(ctx context.Context, store Store, from uint64) (page []DeadLetter, err error) {
	var bad error
	err = store.Scan(ctx, kv.Key(deadPrefix, from), kv.End(deadPrefix), func(key string, value []byte) bool {
		var letter DeadLetter
		letter.version, _ = parseLetterKey(key)
		bad = json.Unmarshal(value, &letter)
		page = append(page, letter)
		return bad == nil && len(page) < 256
	})
	if err = errors.Join(err, bad); err != nil {
		return nil, err
	}
	return page, nil
}

// RetryDeadLetters has the dead letters with these ids, or all if none are given,
// transformed again: at once if the task is running, else in its next run. Their
// documents are kept with them, so this works on any source. A record that the
// source could not read must be mended there.
func (t *Task) RetryDeadLetters(ctx context.Context, ids ...string) error {
	return t.control(ctx, func(ctx context.Context, store Store, st *taskState) error {
		for _, transform := range t.cfg.Transforms {
			if err := putJob(ctx, store, st, st.Transforms[transform.Name], job{Kind: jobRetry, Below: st.Version + 1, IDs: ids}); err != nil {
				return err
			}
		}
		return nil
	})
}

// DiscardDeadLetters forgets the dead letters with these ids, or all if none are given.
// The id "" stands for all that have no id.
func (t *Task) DiscardDeadLetters(ctx context.Context, ids ...string) error {
	return t.control(ctx, func(ctx context.Context, store Store, st *taskState) error {
		dead, err := loadDeadLetters(ctx, store)
		if err != nil {
			return err
		}
		err = dead.clearWhere(ctx, func(letterID) bool { return true }, func(l *DeadLetter) bool { return len(ids) == 0 || slices.Contains(ids, l.ID) })
		st.DeadLetters = len(dead.versions)
		return err
	})
}
