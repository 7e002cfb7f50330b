package postgres

import (
	"context"
	"errors"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// typeCache remembers the codecs of types that had to be looked up.
type typeCache struct {
	mu     sync.Mutex
	codecs map[uint32]codec
}

func builtinKind(oid uint32) (kind, bool) {
	switch oid {
	case pgtype.BoolOID:
		return kindBool, true
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.OIDOID, pgtype.Float4OID, pgtype.Float8OID, pgtype.NumericOID:
		return kindNumber, true
	case pgtype.JSONOID, pgtype.JSONBOID:
		return kindJSON, true
	case pgtype.ByteaOID:
		return kindBytes, true
	case pgtype.DateOID:
		return kindDate, true
	case pgtype.TimestampOID:
		return kindTimestamp, true
	case pgtype.TimestamptzOID:
		return kindTimestampTZ, true
	case pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID, pgtype.UUIDOID:
		return kindText, true
	}
	return kindText, false
}

// codecs returns a codec for each type. It dials a connection of its own for
// those it has not met, since its callers may be holding all of the pool's.
func (db *database) codecs(ctx context.Context, oids []uint32) ([]codec, error) {
	cache := &db.types
	cache.mu.Lock()
	defer cache.mu.Unlock()
	var conn *pgx.Conn
	var find func(oid uint32) (codec, error)
	find = func(oid uint32) (c codec, err error) {
		if k, ok := builtinKind(oid); ok {
			return codec{kind: k}, nil
		}
		if c, ok := cache.codecs[oid]; ok {
			return c, nil
		}
		if conn == nil {
			if conn, err = db.dial(ctx, nil); err != nil {
				return c, err
			}
		}
		var base, element uint32
		err = conn.QueryRow(ctx, `SELECT typbasetype, CASE WHEN typinput = 'array_in'::regproc THEN typelem ELSE 0 END, typdelim
			FROM pg_type WHERE oid = $1`, oid).Scan(&base, &element, &c.delimiter)
		switch {
		case errors.Is(err, pgx.ErrNoRows): // dropped since the change was made
			err = nil
		case err != nil:
		case base != 0:
			c, err = find(base)
		case element != 0:
			c.element = new(codec)
			*c.element, err = find(element)
		}
		if err == nil {
			cache.codecs[oid] = c
		}
		return c, err
	}
	defer func() {
		if conn != nil {
			hangUp(conn.PgConn())
		}
	}()
	codecs := make([]codec, len(oids))
	for i, oid := range oids {
		var err error
		if codecs[i], err = find(oid); err != nil {
			return nil, err
		}
	}
	return codecs, nil
}
