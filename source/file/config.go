package file

import (
	"errors"
	"fmt"
	"strings"

	"github.com/etl/etl/source/file/internal/csvjson"
)

// Config says how to read files that do not tell by themselves. The zero value suits most.
type Config struct {
	// IDField names the field that identifies a record, or several that do so together.
	// A name may be a path, as in "properties.code", and "customers=customer_id" is for
	// one collection alone. The default is id or _id, in any case. In a file that has
	// neither, each record gets an id from its content.
	IDField []string
	// NoID gives each record an id from its content, even if it has a field named id.
	NoID bool
	// Records is the path of the array that holds the records, where an object wraps
	// them, as in "data" or "result.items". "." says that such an object is the record.
	Records string
	CSV     CSV
}

// CSV says how to read CSV and TSV files. What is left zero is found from each file.
type CSV struct {
	// Separator is one character, or "tab".
	Separator string
	// Decimal is the decimal mark of numbers: "." or ",".
	Decimal string
	// HeaderLine is the line that names the columns, counted from 1. The lines above it are left out.
	HeaderLine int
	// Columns names the columns of files without a header. With HeaderLine, it replaces the header's names.
	Columns []string
	// Encoding is that of files without a byte-order mark, such as "windows-1252". The default is UTF-8.
	Encoding string
}

func (c Config) validate() error {
	if c.NoID && len(c.IDField) > 0 {
		return errors.New("IDField and NoID exclude each other")
	}
	for _, entry := range c.IDField {
		if entry == "" || strings.HasPrefix(entry, "=") || strings.HasSuffix(entry, "=") {
			return fmt.Errorf("IDField has %q, which should read like order_id or orders=order_id", entry)
		}
	}
	if c.Records != "." && strings.HasPrefix(c.Records, ".") {
		return fmt.Errorf("Records is %q, which should read like data or result.items", c.Records) //nolint:staticcheck // It starts with a field's name.
	}
	return csvjson.Options(c.CSV).Validate()
}
