package iceberg_test

import (
	"os/exec"
	"regexp"
	"testing"

	"github.com/etl/etl/internal/testenv"
)

func TestProgramsLinkOnlyWhatTheyImport(t *testing.T) {
	t.Parallel()
	for pkg, unwanted := range map[string]string{
		"../parquet": `iceberg`,
		".":          `catalog/rest|catalog/glue|aws-sdk-go|gocloud\.dev`,
		"./rest":     `catalog/glue|gocloud\.dev`,
	} {
		linked := testenv.Run(t, exec.Command("go", "list", "-deps", pkg))
		if found := regexp.MustCompile(`.*(` + unwanted + `).*`).Find(linked); found != nil {
			t.Errorf("%s links %s", pkg, found)
		}
	}
}
