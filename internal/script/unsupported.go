package script

// This file recognises the kinds of RavenDB index that cannot run here, so that each
// is refused at once and by name.

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/dop251/goja/ast"

	"github.com/etl/etl/internal/script/rewrite"
)

// whyUnsupported says why an index cannot use the global of that name, or returns "".
func whyUnsupported(name string) string {
	switch name {
	case "timeSeries", "counters":
		return "a source delivers only the JSON of a document, so an index maps only documents"
	case "createVector", "loadVector":
		return "an aggregate has no vector search"
	case "createSpatialField":
		return "an aggregate has no spatial search; keep the latitude and longitude as plain fields"
	}
	return ""
}

func (x *Index) refuseUnsupported(script *parsed) (err error) {
	rewrite.Inspect(script.inner.Body, func(n ast.Node) {
		id, ok := n.(*ast.Identifier)
		if !ok || err != nil {
			return
		}
		name := id.Name.String()
		why := whyUnsupported(name)
		if why != "" && !script.analysis.Declares(name) {
			err = x.errorAt(offset(id.Idx), fmt.Errorf("%s is not supported: %s", name, why))
		}
	})
	return err
}

// explainLINQ replaces the error of a text that did not compile, if the text is C#.
func (x *Index) explainLINQ(err error) error {
	const query = `from\s+\w+\s+in\s+(docs|results|timeSeries|counters)\b`
	const method = `(docs(\.\w+|\[.*\])?|results)\s*\.(Select|SelectMany|Where|WhereEntityIs|GroupBy)\(`
	at := regexp.MustCompile(`\b(` + query + `|` + method + `)`).FindStringIndex(x.code)
	if at == nil {
		return err
	}
	return x.errorAt(at[0], errors.New("a LINQ index is not supported: write it in JavaScript, "+
		"as map('Orders', o => ({ ... })) and groupBy(...).aggregate(...)"))
}
