package main

import (
	"os"
	"strings"
	"testing"
)

func Example() {
	main()
	// Output:
	// [Users {"Name":"Ada"} Users {"Name":"Grace"}]
	// [Users {"Name":"Grace"}]
}

func TestManualShowsThisCode(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return strings.ReplaceAll(string(text), "\r", "")
	}
	for _, path := range []string{"source.go", "source_test.go"} {
		if !strings.Contains(read("../../docs/custom-sources.md"), read(path)) {
			t.Errorf("docs/custom-sources.md differs from %s", path)
		}
	}
}
