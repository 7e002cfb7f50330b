package parquet

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"path"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/kv"
)

// format is the version of the state below, and of the catalog.
const format = 1

// The sink's keys in the task's state. Numbers are as in kv.Key, and records are JSON.
const (
	headKey     = "h" // head
	intentKey   = "i" // intent, from Prepare until Commit
	tablePrefix = "t" // + folded name: the schema of this task's files
	partPrefix  = "p" // + partition id: partRecord
	namePrefix  = "n" // + 128-bit hash of the partRecord's fields: partition id
	filePrefix  = "f" // + partition id + file number: fileRecord
	// + time of removal in Unix seconds + commit + counter: the path of a file that has left a Delta log
	retiredPrefix = "r"
	// A multimap from the key of a document (see docSet) to where its rows are: a
	// slot in current tables, and a placement in history tables.
	indexPrefix = "x"
)

type head struct {
	Format int
	// Commit, Parts and Files count what has been made, so no name or number is used twice.
	Commit, Parts, Files uint64
	// Compacted says that no partition of a history table has been written without compaction.
	Compacted bool
}

// partRecord is one transform's share of one partition of a table. The zero
// record stands for one of a deleted table, to which the index may still point.
type partRecord struct{ Transform, Table, Folder string }

func (r partRecord) nameKey() string {
	h := xxh3.HashString128(r.Table + "\x00" + r.Folder + "\x00" + r.Transform)
	return kv.Key(namePrefix, h.Hi, h.Lo)
}

type fileRecord struct {
	Number uint64
	Name   string
	Size   int64
}

const partBits = 26

// slot identifies a file for as long as it exists, even when it is rewritten under a new name.
func slot(part, file uint64) uint64 { return file<<partBits | part }

func splitSlot(slot uint64) (part, file uint64) { return slot & (1<<partBits - 1), slot >> partBits }

// fileName is <task>-<transform>-<commit>-<number>.parquet. Views rely on that form.
func fileName(owner Owner, transform string, commit, number uint64) string {
	return fmt.Sprintf("%s-%08x-%06d-%d.parquet", owner.ID, uint32(xxh3.HashString(transform)), commit, number)
}

const maxFileName = 64

func ownerOf(file string) string {
	id, _, _ := strings.Cut(path.Base(file), "-")
	if id == "" {
		return file
	}
	return id
}

// part is a partRecord that the present commit deals with.
type part struct {
	partRecord
	table *table
	// id is 0 until the part is enrolled; a refused document may leave it so.
	id    uint64
	isNew bool

	open    *run     // where its rows go
	lastDoc uint32   // the last document with a row here, plus one
	pieces  []*piece // its rows so far, encoded
	// suspects are the files that may hold a changed document, by number.
	suspects map[uint64]bool
}

func (p *part) path(file string) string { return path.Join(p.Table, p.Folder, file) }

func (w *writer) part(record partRecord) *part {
	p := w.parts[record]
	if p == nil {
		p = &part{partRecord: record, table: w.tables[fold(record.Table)]}
		w.parts[record] = p
	}
	return p
}

// enrol gives the part its id, and a place in the commit.
func (w *writer) enrol(ctx context.Context, p *part) error {
	key := p.nameKey()
	value, err := w.env.State.Get(ctx, key)
	if err != nil {
		return err
	}
	if p.isNew = value == nil; !p.isNew {
		p.id = binary.BigEndian.Uint64(value)
		w.enrolled[p.id] = p
		return nil
	}
	if w.head.Parts++; w.head.Parts >= 1<<partBits {
		return etl.Permanent(fmt.Errorf("parquet: a task can write at most %d partitions", 1<<partBits-1))
	}
	p.id, p.table.used = w.head.Parts, true
	w.enrolled[p.id] = p
	record, err := json.Marshal(p.partRecord)
	if err != nil {
		return err
	}
	return w.env.State.Apply(ctx, map[string][]byte{key: binary.BigEndian.AppendUint64(nil, p.id), kv.Key(partPrefix, p.id): record})
}

// partByID returns nil for a partition of a deleted table.
func (w *writer) partByID(ctx context.Context, id uint64) (*part, error) {
	if p := w.enrolled[id]; p != nil || w.forgotten[id] {
		return p, nil
	}
	var record partRecord
	if found, err := kv.GetJSON(ctx, w.env.State, kv.Key(partPrefix, id), &record); err != nil {
		return nil, err
	} else if !found {
		return nil, etl.Permanent(fmt.Errorf("parquet: the state is damaged: partition %d is missing", id))
	}
	if record.Table == "" {
		w.forgotten[id] = true
		return nil, nil
	}
	return w.enrolAs(id, record), nil
}

func (w *writer) enrolAs(id uint64, record partRecord) *part {
	p := w.part(record)
	p.id, w.enrolled[id] = id, p
	return p
}

// scan visits the JSON records under a prefix. visit must not use the store.
func scan[T any](ctx context.Context, s etl.Store, prefix string, visit func(key string, record T)) error {
	var damage error
	err := s.Scan(ctx, prefix, kv.End(prefix), func(key string, value []byte) bool {
		var record T
		if damage = json.Unmarshal(value, &record); damage == nil {
			visit(key, record)
		}
		return damage == nil
	})
	if damage != nil {
		return etl.Permanent(fmt.Errorf("parquet: the state is damaged: %w", damage))
	}
	return err
}
