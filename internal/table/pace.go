package table

import (
	"fmt"
	"log/slog"
	"time"
)

// pacer keeps a table that is rewritten from taking all of the machine's time, or all of its disk.
//
// After each commit it works out how long the next one should wait. Changes gather meanwhile,
// so the same work serves more of them. There are two reasons to wait. A commit that has spent
// some time on rewriting files is followed by four times that, which leaves rewriting a fifth.
// And replaced files cannot be deleted for MinRetention, so within that time the commits may
// replace only what retention allows the table to keep. The first third of that allowance is
// free. The rest is spread over the time until files can go, which avoids one long stop.
type pacer struct {
	retention *retention
	logger    *slog.Logger
	// marks says that the format can mark rows, so that commits replace only small files.
	marks bool

	// hold is the wait that the last commit asked for.
	hold hold
	// explained has the tables and reasons that the log has told of.
	explained map[hold]bool
}

// hold is a reason to wait.
type hold struct {
	until time.Time
	table string
	// forSpace is false if it is for time.
	forSpace bool
	// took is the time of the commit that caused it, and replaced the bytes that this rewrote in the table.
	took     time.Duration
	replaced int64
}

const (
	// restFactor is the wait for each unit of time that rewriting takes.
	restFactor = 4
	// A commit that rewrites less than cheapRewrite bytes, in less than cheapTime, causes no wait.
	cheapRewrite, cheapTime = 1 << 20, 250 * time.Millisecond
	// A commit that rewrites less than slowestRewrite bytes a second has spent the rest of its time waiting, as for a store that hangs.
	slowestRewrite = 512 << 10
	// minAllowance lets a table of a few rows commit every second.
	minAllowance = 16 << 20
	// noticeable is the least delay that is worth an explanation.
	noticeable = time.Second
)

// commitCost is what a commit has written.
type commitCost struct {
	// written counts all bytes.
	written int64
	// rewritten has, by table, the size of the files that had to be rewritten for rows or columns to change.
	rewritten map[string]int64
	// compacted has, by table, the size of the files that large steps of compaction have replaced.
	compacted map[string]int64
}

// after returns until when the commit should wait that follows one which took some time, and retired some files.
func (p *pacer) after(took time.Duration, cost commitCost, gone []retired) time.Time {
	now := p.retention.now()
	p.hold = hold{}
	var all int64
	for table, size := range cost.rewritten {
		all += size
		if size > p.hold.replaced {
			p.hold = hold{table: table, took: took, replaced: size}
		}
	}
	rewriting := time.Duration(float64(took) * float64(all) / float64(max(cost.written, all, 1)))
	rewriting = min(rewriting, time.Duration(float64(all)/slowestRewrite*float64(time.Second)))
	if all >= cheapRewrite || rewriting >= cheapTime {
		p.hold.until = now.Add(restFactor * rewriting)
	}
	for _, g := range gone {
		if until := p.forSpace(g.Table, g.Bytes-cost.compacted[g.Table]); until.After(p.hold.until) {
			p.hold = hold{until: until, table: g.Table, forSpace: true, took: took, replaced: g.Bytes}
		}
	}
	return p.hold.until
}

// space returns the files of a table that cannot be deleted yet, their size, and the most that this may be.
func (p *pacer) space(table string) (young []retired, used, allowance int64) {
	l := p.retention.ledgers[table]
	young = p.retention.young(l)
	// A table that has just been emptied is not held up for that.
	size := l.Bytes
	for _, entry := range young {
		used += entry.Bytes
		size = max(size, entry.TableBytes)
	}
	return young, used, max(retainedTables*size, minAllowance)
}

// forSpace returns when a table has room for another commit like the last, which has replaced that many bytes. It is zero if it has now.
func (p *pacer) forSpace(table string, replaced int64) (until time.Time) {
	young, used, allowance := p.space(table)
	if p.retention.period != 0 || used <= allowance/3 {
		return until
	}
	if !p.marks {
		// The next commit may have to rewrite the whole table.
		allowance -= p.retention.ledgers[table].Bytes
	}
	if left := allowance - used; left > replaced {
		now := p.retention.now()
		return now.Add(time.Duration(float64(young[0].At.Add(MinRetention).Sub(now)) * float64(replaced) / float64(left)))
	}
	if p.marks {
		allowance -= replaced
	}
	for _, entry := range young {
		if used <= allowance {
			break
		}
		used, until = used-entry.Bytes, entry.At.Add(MinRetention)
	}
	return until
}

// hasRoom reports whether compaction may replace that many bytes of a table. It leaves a quarter of the allowance to the commits.
func (p *pacer) hasRoom(table string, size int64) bool {
	_, used, allowance := p.space(table)
	return p.retention.period != 0 || used+size <= allowance-allowance/4
}

// isShortOfSpace reports whether a table has used half of its allowance.
func (p *pacer) isShortOfSpace(table string) bool {
	_, used, allowance := p.space(table)
	return p.retention.period == 0 && used > allowance/2
}

// explain is called when results arrive in a task that follows its feed. If they
// have to wait, it says so, once for each table and reason.
func (p *pacer) explain() {
	h := p.hold
	p.hold = hold{}
	delay, topic := h.until.Sub(p.retention.now()), hold{table: h.table, forSpace: h.forSpace}
	if delay < noticeable || p.explained[topic] {
		return
	}
	p.explained[topic] = true
	reason := "rewriting files may take only a fifth of the time"
	if h.forSpace {
		reason = fmt.Sprintf("the files replaced within %.0f minutes may take only %d times the table's size, unless Retention is set", MinRetention.Minutes(), retainedTables)
	}
	if !p.marks {
		reason += "; Iceberg, or Delta with deletion vectors, would mark the old rows and not rewrite their files"
	}
	p.logger.Warn("commits are paced: "+reason, "table", h.table, "delay", delay.Round(time.Millisecond),
		"commit_time", h.took.Round(time.Millisecond), "replaced_bytes", h.replaced, "table_bytes", p.retention.ledgers[h.table].Bytes)
}
