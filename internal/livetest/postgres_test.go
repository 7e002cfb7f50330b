//go:build integration

package livetest

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/etl/etl/internal/testenv"
)

type postgresDatabase struct {
	address string
	conn    *pgx.Conn
}

func startPostgres(t *testing.T) database {
	url := testenv.StartPostgres(t).NewDatabase(t)
	testenv.PSQL(t, url, `
		CREATE TABLE products (id int PRIMARY KEY, name text, category text, price int);
		CREATE TABLE orders (id int PRIMARY KEY, product int, quantity int);
		CREATE VIEW sales AS
			SELECT 'orders/' || o.id AS id, coalesce(category, 'none') AS category, coalesce(name, '') AS name, coalesce(price * quantity, 0) AS amount
			FROM orders o LEFT JOIN products p ON p.id = o.product`)
	conn, err := pgx.Connect(t.Context(), url)
	check(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return &postgresDatabase{url, conn}
}

func (db *postgresDatabase) url() string { return db.address }

// apply makes the writes in one transaction.
func (db *postgresDatabase) apply(ctx context.Context, writes []write) error {
	var batch pgx.Batch
	for _, w := range writes {
		switch v := w.values; {
		case v == nil:
			batch.Queue("DELETE FROM "+w.table+" WHERE id = $1", w.id)
		case w.table == "orders":
			batch.Queue("INSERT INTO orders VALUES ($1, $2, $3) ON CONFLICT (id) DO UPDATE SET product = $2, quantity = $3",
				w.id, v["product"], v["quantity"])
		default:
			batch.Queue("INSERT INTO products VALUES ($1, $2, $3, $4) ON CONFLICT (id) DO UPDATE SET name = $2, category = $3, price = $4",
				w.id, v["name"], v["category"], v["price"])
		}
	}
	return db.conn.SendBatch(ctx, &batch).Close()
}

func (db *postgresDatabase) sales(t *testing.T) []sale {
	return selectRows[sale](t, db.conn, "SELECT * FROM sales")
}

func (db *postgresDatabase) totals(t *testing.T) []total {
	return selectRows[total](t, db.conn, "SELECT category, count(*), sum(amount), max(amount) FROM sales GROUP BY category")
}

func selectRows[Row any](t *testing.T, conn *pgx.Conn, sql string) []Row {
	rows, err := conn.Query(t.Context(), sql)
	check(t, err)
	all, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Row])
	check(t, err)
	return all
}
