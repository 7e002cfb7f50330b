package catalog

import (
	"bytes"
	"context"
	"encoding/gob"
	"encoding/json"

	"github.com/etl/etl/internal/kv"
)

// A checkpoint is stored as JSON, in one line. If it has many edits they follow on
// the next line as a gob, which is several times faster to read. A run over a
// large folder with nothing new does little else.
const maxEditsInJSON = 16

func (c *Catalog) putCheckpoint(ctx context.Context, serial uint64, point *checkpoint) error {
	head := *point
	if len(head.Edits) > maxEditsInJSON {
		head.Edits = nil
	}
	var stored bytes.Buffer
	if err := json.NewEncoder(&stored).Encode(head); err != nil {
		return err
	}
	if len(head.Edits) < len(point.Edits) {
		if err := gob.NewEncoder(&stored).Encode(point.Edits); err != nil {
			return err
		}
	}
	return kv.Put(ctx, c.Store, kv.Key(checkpointPrefix, serial), stored.Bytes())
}

// getCheckpoint returns nil if there is none.
func (c *Catalog) getCheckpoint(ctx context.Context, serial uint64) (*checkpoint, error) {
	stored, err := c.Store.Get(ctx, kv.Key(checkpointPrefix, serial))
	if stored == nil || err != nil {
		return nil, err
	}
	point := &checkpoint{serial: serial}
	head, edits, _ := bytes.Cut(stored, []byte{'\n'})
	err = json.Unmarshal(head, point)
	if err == nil && len(edits) > 0 {
		err = gob.NewDecoder(bytes.NewReader(edits)).Decode(&point.Edits)
	}
	if err != nil {
		return nil, kv.Damaged("the file source's checkpoint %d cannot be read: %w", serial, err)
	}
	return point, nil
}
