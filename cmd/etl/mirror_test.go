package main

import (
	"os"
	"strings"
	"testing"
)

func TestMirror(t *testing.T) {
	t.Parallel()
	p := newProject(t, copyN)
	p.script, p.collection = "", ""
	p.add("data/Users.jsonl", `{"id": "users/1", "zip": 94110, "pin": "secret", "home": {"city": "Oslo"}}`)
	p.add("data/Audit.jsonl", `{"id": "audit/1"}`)
	exclude := []string{"--exclude", "audit", "--exclude", "users.pin"}
	p.run(exitDone, exclude...).prints("Users: 1 row\n", "1 document: wrote 1 row").warns()

	p.add("data/Users.jsonl", `{"id": "users/2", "zip": "02134"}`)
	p.add("data/Later.jsonl", `{"id": "later/1", "n": 1}`)
	p.run(exitDone, exclude...).prints("Later: 1 row\nUsers: 1 row\n", "Users.zip widened from int64 to string for users/2\n").warns()
	if out := p.run(exitDone, exclude...).prints("Nothing new."); strings.Contains(out.stdout, "widened") {
		t.Error(out.stdout)
	}
	if _, err := os.Stat(p.path("lake/Audit")); !os.IsNotExist(err) {
		t.Errorf("the excluded table: %v", err)
	}
	rows := strings.Join(p.rows(), "\n")
	contains(t, rows, []string{"94110", "02134", "Oslo"})
	if strings.Contains(rows, "secret") || strings.Contains(rows, "pin") {
		t.Error(rows)
	}
}

func TestAForgottenScriptReplacesNoRows(t *testing.T) {
	t.Parallel()
	p := shop(t, "sales.js")
	p.run(exitDone)
	p.script = ""
	p.run(exitFailed).warns("earlier runs had a --script")
	if len(p.rows()) != 45 {
		t.Error(p.rows())
	}
}

func TestTestShowsTypesFoldersAndRefusals(t *testing.T) {
	t.Parallel()
	p := newProject(t, `loadToT(partitionBy(['at', new Date(0)], ['c', 'a/b'], ['n', null]), {zip: this.zip, home: this.home, n8: {Value: this.n, Type: 'Byte'}, _version: 1})`)
	p.add("data/Orders.jsonl", `{"id": "a", "zip": 1, "home": {"city": "Oslo"}}`, `{"id": "b", "zip": "02134"}`)
	const folder = "T/at=1970-01-01-00-00/c=a%2Fb/n=__HIVE_DEFAULT_PARTITION__"
	out := invoke(t, exitDone, p.args("test", "--nested")...).warns().
		prints("a "+folder+" {", "  zip: string\n", "  home: struct<city: string>\n", "  n8: uint8\n", "T.zip widened from int64 to string for b\n")
	if strings.Count(out.stdout, folder) != 2 {
		t.Error(out.stdout)
	}
	invoke(t, exitDeadLetters, p.args("test", "--history")...).warns("_version")
	p.run(exitDone)
	if _, err := os.Stat(p.path("lake/" + folder)); err != nil {
		t.Error(err)
	}
}

func TestTableFormats(t *testing.T) {
	t.Parallel()
	for path, flags := range map[string][]string{
		"lake/T/metadata/version-hint.text":           {"--iceberg", "--retention", "1h"},
		"lake/T/_delta_log/00000000000000000000.json": {"--delta", "--deletion-vectors"},
	} {
		p := newProject(t, copyN)
		p.add("data/Orders.jsonl", `{"id": "a", "N": 1}`)
		p.run(exitDone, flags...).prints("T: 1 row").warns()
		text, err := os.ReadFile(p.path(path))
		if err != nil || flags[0] == "--delta" && !strings.Contains(string(text), "deletionVectors") {
			t.Errorf("%q: %v, %s", flags, err, text)
		}
	}
}

func TestFileFlags(t *testing.T) {
	t.Parallel()
	p := newProject(t, copyN)
	p.script, p.collection = "", ""
	p.add("data/Sales.csv", "1;a;1,5", "1;a;2,5", "1;b;3,5")
	p.run(exitDone, "--id-field", "sales=shop,till", "--csv-columns", "shop,till,net", "--csv-separator", ";", "--csv-decimal", ",").
		prints("1 record replaced by a later one")
	if rows := strings.Join(p.rows(), "\n"); len(p.rows()) != 2 || !strings.Contains(rows, "net=2.5") {
		t.Error(rows)
	}
}
