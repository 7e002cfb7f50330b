package postgres_test

import (
	"strings"
	"testing"

	"github.com/etl/etl/source/postgres"
)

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
