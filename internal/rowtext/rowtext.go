// Package rowtext prints a row the same way for etl test and for package etltest.
package rowtext

import (
	"strings"

	"github.com/etl/etl"
)

// Keys returns the partition keys or event attributes as "year=1997/month=2", unescaped.
func Keys(r etl.Row) string {
	parts := make([]string, len(r.Keys))
	for i, v := range r.Keys {
		parts[i] = r.Shape.Keys[i] + "=" + v.String()
	}
	return strings.Join(parts, "/")
}

// Line returns the table, a folder or the keys, and the columns, as in `Sales/year=1997 {"Qty":2}`.
func Line(r etl.Row, folder string) string {
	name := r.Shape.Table
	if folder != "" {
		name += "/" + folder
	}
	return name + " " + string(r.AppendJSON(nil))
}
