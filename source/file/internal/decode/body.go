package decode

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/bsonjson"
	"github.com/etl/etl/internal/tape"
	"github.com/etl/etl/source/file/internal/record"
)

// Document is what parsing a record gives.
type Document struct {
	// JSON is the record's text, unless that had to be mended or was Extended JSON.
	JSON     []byte
	Root     tape.Node
	Schema   *etl.Schema // only of Extended JSON
	Modified time.Time   // zero unless the metadata has a time
}

// Parser turns the text of records into documents, on one goroutine.
type Parser struct {
	parser  tape.Parser
	encoder bsonjson.Encoder
}

// NewParser returns a parser with the pool's limits.
func (p *Pool) NewParser() Parser {
	return Parser{tape.Parser{MaxDepth: p.MaxDepth}, bsonjson.Encoder{Schemas: &p.schemas}}
}

// Body returns the document of a record in a file of some format, as [Chunk.Parse] does
// but without its Root. It parses only if it must, and leaves a broken text as it is.
func (p *Parser) Body(text []byte, format Format) Document {
	if format != Export && !bytes.Contains(text, []byte("odified")) && !bsonjson.MayBeExtended(text) {
		return Document{JSON: text}
	}
	var doc Document
	root, err := p.parser.Parse(text)
	if err != nil && format == Export {
		doc, err = p.parseMended(text, err)
	} else {
		doc = Document{JSON: text, Root: root}
	}
	if err != nil {
		return Document{JSON: text}
	}
	doc.Modified = readMetadata(new(record.Record), doc.Root.Get("@metadata"))
	if format != Export {
		p.unwrap(&doc)
	}
	doc.Root = tape.Node{}
	return doc
}

// Reset invalidates the roots of earlier documents.
func (p *Parser) Reset() { p.parser.Reset() }

// unwrap makes of Extended JSON what the MongoDB source makes of the same document.
func (p *Parser) unwrap(doc *Document) {
	if !bsonjson.MayBeExtended(doc.JSON) {
		return
	}
	plain, wrapped := p.encoder.AppendExtended(make([]byte, 0, len(doc.JSON)), doc.Root)
	if !wrapped {
		return
	}
	if root, err := p.parser.Parse(plain); err == nil && root.Kind() == tape.Object {
		doc.JSON, doc.Root, doc.Schema = plain, root, p.encoder.Schema()
	}
}

// parseMended parses a text with its control characters escaped, as RavenDB 4.1 failed to do. Without any, it returns the first failure.
func (p *Parser) parseMended(text []byte, failure error) (Document, error) {
	mended := make([]byte, 0, len(text)+8)
	inString, escaped := false, false
	for _, c := range text {
		if inString && !escaped && c < ' ' && c != '\n' {
			mended = fmt.Appendf(mended, `\u%04x`, c)
			continue
		}
		mended = append(mended, c)
		inString = inString != (c == '"' && !escaped)
		escaped = inString && !escaped && c == '\\'
	}
	root, err := p.parser.Parse(mended)
	if err != nil {
		return Document{}, failure
	}
	return Document{JSON: mended, Root: root}, nil
}

// explain names the cause of a syntax error where people often have the same one. start is
// the text's offset in the file, or -1 for a line, whose bytes count from its own start.
func explain(err error, text []byte, start int64, line int) error {
	syntax, ok := errors.AsType[*tape.SyntaxError](err)
	if !ok {
		return err
	}
	at := min(syntax.Offset, len(text))
	before, rest := trimSpace(text[:at]), text[at:]
	startsWith := func(prefixes ...string) bool {
		for _, prefix := range prefixes {
			if bytes.HasPrefix(rest, []byte(prefix)) {
				return true
			}
		}
		return false
	}
	reason := syntax.Reason
	switch {
	case syntax.Truncated || len(rest) == 0 || inString(before):
	case startsWith("```"):
		reason = "a Markdown code fence is no part of JSON; remove the line"
	case startsWith("//", "/*", "#"):
		reason = "JSON has no comments; remove this one"
	case startsWith("}", "]") && bytes.HasSuffix(before, []byte(",")):
		reason = "JSON allows no trailing comma before a closing bracket"
	case string(rest) == "," && bytes.HasSuffix(before, []byte("}")):
		reason = "JSON Lines has no trailing comma after a document; if the file is an array, it must start with ["
	case startsWith("'", "“", "”"):
		reason = `JSON takes only straight double quotes (")`
	case startsWith("ObjectId(", "ISODate(", "NumberLong(", "NumberInt(", "NumberDecimal("):
		reason = "this is the output of MongoDB's shell; export with mongoexport"
	case text[0] != '{' && text[0] != '[' && bytes.ContainsAny(text, ",;\t"):
		reason += "; if the file is CSV, its name must end in .csv or .tsv"
	}
	if start < 0 {
		return fmt.Errorf("invalid JSON at byte %d: %s", at+1, reason)
	}
	return fmt.Errorf("invalid JSON at byte %d of the file, on line %d: %s", start+int64(at)+1, line+bytes.Count(text[:at], []byte{'\n'}), reason)
}

// inString reports whether the start of a JSON text ends inside a string.
func inString(text []byte) bool {
	var s scanner
	_, done := s.scan(text)
	return !done && s.inString
}
