package commit_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl/internal/commit"
)

// play takes a policy through a script of events and expected actions. A batch is full at 100 changes, and can be held to 300.
//
//	+N, +N., +N!   a chunk of N changes: without a position, with one, or caught up
//	tick, stop     the timer fires; the task is asked to stop
//	jobs, nojobs   follow-up work appears or is done
//	Wait, Commit…  the next action; a Commit is carried out
//	Hold, NoHold   the next action is a Commit, which the guard would put off, and the policy agrees or not
//	timer=D        what the policy is waiting for
func play(t *testing.T, cfg commit.Config, script string) {
	t.Helper()
	var waiting time.Duration
	cfg.Full, cfg.Hold, cfg.Tick = commit.Size{Changes: 100, Bytes: 1}, commit.Size{Changes: 300, Bytes: 1}, time.Second
	cfg.After = func(d time.Duration) <-chan time.Time {
		waiting = d
		return make(chan time.Time)
	}
	p := commit.NewPolicy(cfg)
	actions := map[string]commit.Action{
		"Wait": commit.Wait, "Commit": commit.Commit, "Hold": commit.Commit, "NoHold": commit.Commit,
		"Inspect": commit.Inspect, "Stop": commit.Stop, "CommitAndStop": commit.Stop, "Done": commit.Done,
	}
	var batch commit.Batch
	for i, word := range strings.Fields(script) {
		ok := true
		want, isAction := actions[word]
		switch {
		case isAction:
			ok = p.Next(batch) == want
		case word[0] == '+':
			changes, _ := strconv.Atoi(strings.Trim(word, "+.!"))
			batch.Changes += changes
			p.Applied(commit.Applied{Changes: changes, HasPosition: strings.ContainsAny(word, ".!"), CaughtUp: strings.Contains(word, "!")})
		case word == "tick":
			ok = p.Timer() != nil
			p.Tick()
		case word == "stop":
			p.Stopping()
		case word == "timer=none":
			ok = p.Timer() == nil
		case strings.HasPrefix(word, "timer="):
			ok = p.Timer() != nil && word == "timer="+waiting.String()
		default:
			batch.FollowUp = word == "jobs"
		}
		switch word {
		case "Hold":
			ok = ok && p.Postpone(batch)
		case "NoHold", "Commit":
			ok = ok && (word == "Commit" || !p.Postpone(batch))
			p.Committed()
			batch.Changes = 0
		case "Stop", "CommitAndStop":
			ok = ok && p.CanCommit() == (word == "CommitAndStop")
		}
		if !ok {
			t.Fatalf("word %d, %s, in: %s", i+1, word, script)
		}
	}
}

func TestOnce(t *testing.T) {
	for _, script := range []string{
		"Wait timer=none +0! Commit Done",
		"+60. Wait +60. Commit Wait +1! Commit Done",
		"+200 Wait +1. Commit",               // never inside a transaction
		"+1! jobs Commit Commit nojobs Done", // until nothing follows
		"+1. Wait" + strings.Repeat(" tick Wait", commit.BacklogTicks-1) + " tick Commit",
		"+300 Inspect Wait +299 Wait +1 Inspect",
	} {
		play(t, commit.Config{}, script)
	}
}

func TestFollow(t *testing.T) {
	for _, script := range []string{
		"+5! Commit Wait timer=none +1! Wait timer=1s tick Commit Wait timer=none",
		"+0! Commit +1. Wait tick Wait +1. tick Wait tick Commit", // a backlog waits until the feed is quiet
		"+0! Commit jobs Wait tick Commit",
		"+0! Commit +1 Wait tick Wait tick Wait +1. Commit",
	} {
		play(t, commit.Config{Follow: true}, script)
	}
	play(t, commit.Config{Follow: true, WhenIdle: true}, "+0! Commit Wait timer=30s tick Commit Wait +1! Wait timer=1s")
}

func TestStop(t *testing.T) {
	for _, script := range []string{
		"stop Stop",
		"+1. stop CommitAndStop",
		"+1 stop Wait +1. CommitAndStop",
		"+1! Commit stop Done",
		"+1! jobs Commit stop Stop",
	} {
		play(t, commit.Config{}, script)
	}
}

func TestPostpone(t *testing.T) {
	for _, script := range []string{
		"+100. Hold Wait +99. Wait +1. Hold +100. NoHold Wait",
		"+100. Hold +1! NoHold",
		"+1! jobs Hold Hold nojobs NoHold",
	} {
		play(t, commit.Config{}, script)
		play(t, commit.Config{Follow: true}, script)
	}
	play(t, commit.Config{Follow: true}, "+0! Commit +100. Hold Wait +0! Commit")
	play(t, commit.Config{Follow: true, AtEnd: true}, "jobs Wait tick nojobs NoHold")
}
