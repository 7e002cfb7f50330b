package etl_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/etl/etl/internal/testenv"
)

func TestReadmeProgramWritesParquet(t *testing.T) {
	readme, err := os.ReadFile("README.md")
	check(t, err)
	dir := t.TempDir()
	source, binary := filepath.Join(dir, "main.go"), filepath.Join(dir, "app.exe")
	check(t, os.WriteFile(source, regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindSubmatch(readme)[1], 0o600))
	testenv.Run(t, exec.Command("go", "build", "-o", binary, source))
	for _, want := range []string{"2 rows\n", "0 rows\n"} {
		app := exec.Command(binary)
		app.Dir = dir
		got := string(testenv.Run(t, app))
		if files, _ := filepath.Glob(filepath.Join(dir, "lake", "Sales", "year=2025", "*.parquet")); got != want || len(files) != 1 {
			t.Errorf("printed %q, and left %v", got, files)
		}
	}
}

func TestRootLinksNoDriver(t *testing.T) {
	for _, path := range strings.Fields(string(testenv.Run(t, exec.Command("go", "list", "-deps", ".")))) {
		if regexp.MustCompile(`goja|arrow|aws|pgx|mongo|temporal|opentelemetry|net/http$`).MatchString(path) {
			t.Errorf("the root package imports %s", path)
		}
	}
}

func TestManualLinksResolve(t *testing.T) {
	pages, err := filepath.Glob("docs/*.md")
	check(t, err)
	for _, page := range append(pages, "README.md") {
		text, err := os.ReadFile(page)
		check(t, err)
		for _, link := range regexp.MustCompile(`\]\(([\w./-]+\.\w+)[#)]`).FindAllSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), string(link[1]))); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}
