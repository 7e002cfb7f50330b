package postgres

import (
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

const moneyOID, moneyArrayOID = 790, 791

// typeCache remembers the codecs of types that had to be looked up.
type typeCache struct {
	mu     sync.Mutex
	codecs map[uint32]codec
	// streamed has what the stream said of each type that is not built in.
	streamed map[uint32]typeName
}

// typeName names a type, or a domain's base type. The schema is empty for pg_catalog.
type typeName struct{ schema, name string }

func (c *typeCache) noteStreamed(oid uint32, name typeName) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.streamed[oid] = name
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
	db.types.mu.Lock()
	defer db.types.mu.Unlock()
	finder := typeFinder{db: db}
	defer finder.close()
	codecs := make([]codec, len(oids))
	for i, oid := range oids {
		var err error
		if codecs[i], err = finder.find(ctx, oid); err != nil {
			return nil, err
		}
	}
	return codecs, nil
}

// typeFinder fills the cache, whose lock its user holds.
type typeFinder struct {
	db   *database
	conn *pgx.Conn // nil until it is needed
}

func (f *typeFinder) close() {
	if f.conn != nil {
		hangUp(f.conn.PgConn())
	}
}

func (f *typeFinder) find(ctx context.Context, oid uint32) (c codec, err error) {
	if k, ok := builtinKind(oid); ok {
		return codec{kind: k, oid: oid, modifier: -1}, nil
	}
	if c, ok := f.db.types.codecs[oid]; ok {
		return c, nil
	}
	if f.conn == nil {
		if f.conn, err = f.db.dial(ctx, nil); err != nil {
			return c, err
		}
	}
	if c, err = f.ask(ctx, oid); err == nil {
		f.db.types.codecs[oid] = c
	}
	return c, err
}

// ask makes a codec from what the catalog says.
func (f *typeFinder) ask(ctx context.Context, oid uint32) (codec, error) {
	c := codec{oid: oid, modifier: -1}
	if oid == moneyOID {
		c.kind = kindMoney
		err := f.conn.QueryRow(ctx, "SELECT scale(0::money::numeric)").Scan(&c.scale)
		return c, err
	}
	var base, element uint32
	var enum bool
	err := f.conn.QueryRow(ctx, `SELECT typbasetype, typtypmod, typndims, typtype = 'e',
			CASE WHEN typinput = 'array_in'::regproc THEN typelem ELSE 0 END, typdelim FROM pg_type WHERE oid = $1`, oid).
		Scan(&base, &c.modifier, &c.dimensions, &enum, &element, &c.delimiter)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return f.askOfDropped(ctx, oid)
	case err != nil:
	case base != 0:
		domain := c
		c, err = f.find(ctx, base)
		c.modifier, c.dimensions = max(c.modifier, domain.modifier), max(c.dimensions, domain.dimensions)
	case element != 0:
		c.element = new(codec)
		*c.element, err = f.find(ctx, element)
	case enum:
		c.kind = kindEnum
	}
	return c, err
}

// askOfDropped goes by the name that the stream gave a type which a migration has
// dropped since. If all such values were taken for text, they would widen their columns for good.
func (f *typeFinder) askOfDropped(ctx context.Context, oid uint32) (codec, error) {
	was := f.db.types.streamed[oid]
	like := uint32(pgtype.TextOID)
	switch {
	case was.schema == "" && was.name != "":
		const query = "SELECT oid FROM pg_type WHERE typname = $1 AND typnamespace = 'pg_catalog'::regnamespace"
		if err := f.conn.QueryRow(ctx, query, was.name).Scan(&like); err != nil {
			return codec{}, err
		}
	case strings.HasPrefix(was.name, "_"):
		like = pgtype.TextArrayOID
	}
	return f.find(ctx, like)
}
