package postgres_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/source/postgres"
)

func TestFailureToConnectIsOneLine(t *testing.T) {
	// With sslmode=prefer the driver tries twice, and reports both.
	url := fmt.Sprintf("postgres://user@127.0.0.1:%d/db?sslmode=prefer", testenv.FreePort(t))
	err := postgres.New(postgres.Config{URL: url}).Ping(t.Context())
	if !errors.Is(err, etl.ErrUnreachable) || strings.ContainsAny(err.Error(), "\n\t") || strings.Count(err.Error(), "refused") != 1 {
		t.Errorf("got %q", err)
	}
}

func TestValidate(t *testing.T) {
	const url = "postgres://user:hunter2@127.0.0.1/db"
	for _, c := range []struct {
		cfg   postgres.Config
		field string // "" if it is valid
	}{
		{postgres.Config{URL: url}, ""},
		{postgres.Config{URL: "postgres://127.0.0.1/db?user=me@corp&password=hunter2"}, ""},
		{postgres.Config{URL: "host=127.0.0.1 password='hunter2@/@'"}, ""},
		{postgres.Config{}, "URL"},
		{postgres.Config{URL: "host=127.0.0.1 port=x password = hunter2"}, "URL"},
		{postgres.Config{URL: "postgres://user:%hunter2@127.0.0.1/db"}, "URL"},
		{postgres.Config{URL: "postgres://user:1/hunter2@127.0.0.1/db"}, "URL"},
		{postgres.Config{URL: "postgres://user:1/a=hunter2@127.0.0.1/db"}, "URL"},
		{postgres.Config{URL: "postgres://user:a@hunter2@127.0.0.1/db"}, "URL"},
		{postgres.Config{URL: "postgres://user:a=@hunter2@127.0.0.1/db"}, "URL"},
		{postgres.Config{URL: url, Slot: "a; DROP"}, "Slot"},
		{postgres.Config{URL: url, Publication: strings.Repeat("p", 64)}, "Publication"},
	} {
		err := postgres.New(c.cfg).Validate()
		if (err == nil) != (c.field == "") || err != nil && (!strings.Contains(err.Error(), "Config."+c.field) || strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("%s: got %v, want an error about %q", c.cfg.URL, err, c.field)
		}
	}
}
