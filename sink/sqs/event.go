package sqs

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/cloudevents/sdk-go/v2/types"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/isotime"
	"github.com/etl/etl/internal/tape"
)

// envelope is an event's attributes. Whatever the CloudEvents SDK would trim,
// round or let through against the specification is checked here first.
type envelope struct {
	event.EventContextV1
	partitionKey string
}

// defaults returns the attributes that Config gives to every event.
func (c *Config) defaults() (envelope, error) {
	var e envelope
	e.DataContentType = event.StringOfApplicationJSON()
	e.Extensions = map[string]any{}
	if err := e.set("type", etl.String(c.Type)); err != nil {
		return e, fmt.Errorf("Config.Type: %w", err)
	}
	if c.Source != "" {
		if err := e.set("source", etl.String(c.Source)); err != nil {
			return e, fmt.Errorf("Config.Source: %w", err)
		}
	}
	for name, value := range c.Extensions {
		if err := e.extend(name, etl.String(value)); err != nil {
			return e, fmt.Errorf("Config.Extensions: %w", err)
		}
	}
	return e, nil
}

// attributeName returns the lower-case form of a name that a transform may set.
func attributeName(name string) (string, bool) {
	for _, n := range [...][2]string{
		{"Id", "id"}, {"Type", "type"}, {"Source", "source"}, {"PartitionKey", "partitionkey"},
		{"Subject", "subject"}, {"DataSchema", "dataschema"}, {"Time", "time"}, {"Extensions", "extensions"},
	} {
		if name == n[0] || name == n[1] {
			return n[1], true
		}
	}
	return "", false
}

// apply sets the attributes that a row carries.
func (e *envelope) apply(row etl.Row) error {
	if !row.Shape.Event && len(row.Keys) > 0 {
		return errors.New("the row has partition keys, which are for tables: a queue takes loadToName(data, attributes), or Output.Send")
	}
	seen := make([]string, 0, 8)
	for i, written := range row.Shape.Keys {
		name, ok := attributeName(written)
		if !ok {
			return fmt.Errorf("unknown attribute %.60q: there are Id, Type, Source, PartitionKey, Subject, DataSchema, Time "+
				"and Extensions (an object, for names of your own), each also in lower case", written)
		}
		if row.Keys[i].IsNull() {
			continue
		}
		if slices.Contains(seen, name) {
			return fmt.Errorf("attribute %s is set twice", written)
		}
		seen = append(seen, name)
		if err := e.set(name, row.Keys[i]); err != nil {
			return fmt.Errorf("attribute %s: %w", written, err)
		}
	}
	return nil
}

func (e *envelope) set(name string, v etl.Value) error {
	switch name {
	case "time":
		return e.setTime(v)
	case "extensions":
		return e.setExtensions(v)
	}
	text, err := attributeText(v)
	if err != nil {
		return err
	}
	if strings.TrimSpace(text) == "" {
		if name == "id" || name == "type" || name == "source" {
			return errors.New("it is empty")
		}
		return nil
	}
	switch name {
	case "id":
		e.ID = text
	case "type":
		e.Type = text
	case "subject":
		e.Subject = new(text)
	case "partitionkey":
		e.partitionKey = text
	case "source":
		if e.SetSource(text) != nil || e.Source.String() == "" {
			return fmt.Errorf("%.100q is not a URI reference", text)
		}
	case "dataschema":
		if e.SetDataSchema(text) != nil || !e.DataSchema.Validate() {
			return fmt.Errorf("%.100q is not an absolute URI", text)
		}
	}
	return nil
}

// attributeText takes a number as its digits, so that `Id: this.Number` works.
func attributeText(v etl.Value) (string, error) {
	text := v.String()
	switch {
	case v.Kind() == etl.KindJSON:
		return "", fmt.Errorf("%.60q is an object or array, not text", text)
	case strings.ContainsFunc(text, isForbidden) || !utf8.ValidString(text):
		return "", fmt.Errorf("%.60q has a character that CloudEvents forbids in attributes", text)
	}
	return text, nil
}

func isForbidden(r rune) bool {
	return unicode.IsControl(r) || r >= 0xFDD0 && unicode.Is(unicode.Noncharacter_Code_Point, r)
}

// asAttribute percent-encodes a document's id if an attribute could not hold it.
// The transform did not choose the id, so it must not cause a dead letter.
func asAttribute(id string) string {
	if _, err := attributeText(etl.String(id)); err != nil || strings.TrimSpace(id) == "" {
		return url.PathEscape(id)
	}
	return id
}

func (e *envelope) setTime(v etl.Value) error {
	t, ok := isotime.Parse(v.Text()) // keeps the digits below a microsecond
	if !ok {
		if stamp, err := v.As(etl.KindTimestamp); err == nil {
			t, ok = stamp.Time(), true
		} else if ms, err := v.As(etl.KindInt64); err == nil {
			t, ok = time.UnixMilli(ms.Int()).UTC(), true
		}
	}
	if !ok || t.Year() < 0 || t.Year() > 9999 {
		return fmt.Errorf("%.60q is not a date, an ISO 8601 time or milliseconds since 1970, within the years 0 to 9999", v.String())
	}
	e.Time = &types.Timestamp{Time: t}
	return nil
}

func (e *envelope) setExtensions(v etl.Value) error {
	object, err := new(tape.Parser).Parse([]byte(v.Text()))
	if v.Kind() != etl.KindJSON || err != nil || object.Kind() != tape.Object {
		return fmt.Errorf("%.60q is not an object", v.String())
	}
	for name, value := range etl.Node(object).Fields() {
		if err := e.extend(name, value.Value()); err != nil {
			return err
		}
	}
	return nil
}

// extend sets one extension, or with null takes it away.
func (e *envelope) extend(name string, v etl.Value) (err error) {
	if name == "" || strings.ContainsFunc(name, func(r rune) bool { return !isLowerOrDigit(r) }) {
		return fmt.Errorf("the extension name %.60q must consist of a-z and 0-9", name)
	}
	var value any
	kind := v.Kind()
	switch {
	case name == "data" || name == "partitionkey":
		err = errors.New("the name is reserved")
	case kind == etl.KindNull:
	case kind == etl.KindBool:
		value = v.Bool()
	case kind == etl.KindInt64 && math.MinInt32 <= v.Int() && v.Int() <= math.MaxInt32:
		value = int32(v.Int())
	case kind == etl.KindString:
		value, err = attributeText(v)
	default:
		err = fmt.Errorf("%.60q is not a string, a boolean or a 32-bit integer", v.String())
	}
	if err == nil {
		err = e.SetExtension(name, value)
	}
	if err != nil {
		return fmt.Errorf("extension %s: %w", name, err)
	}
	return nil
}

// encoder turns rows into message bodies. It keeps its buffers between them.
type encoder struct {
	data []byte
	body bytes.Buffer
}

// setData makes the row's columns the data of the next event.
func (enc *encoder) setData(row etl.Row) error {
	for i, v := range row.Values {
		// These two kinds are copied as they are, and a Go function can put anything in them.
		if (v.Kind() == etl.KindJSON || v.Kind() == etl.KindDecimal) && !json.Valid([]byte(v.Text())) {
			return fmt.Errorf("field %.60q is not valid JSON", row.Shape.Columns[i].Name)
		}
	}
	enc.data = row.AppendJSON(enc.data[:0])
	return nil
}

// encode returns that data in an envelope.
func (enc *encoder) encode(e *envelope) (string, error) {
	if err := e.SetExtension("partitionkey", e.partitionKey); err != nil {
		return "", err
	}
	ev := event.Event{Context: &e.EventContextV1, DataEncoded: enc.data}
	if err := ev.Validate(); err != nil {
		return "", err
	}
	enc.body.Reset()
	if err := event.WriteJson(&ev, &enc.body); err != nil {
		return "", err
	}
	// JSON has escaped the other characters that SQS forbids. These can only stand inside a string.
	body := enc.body.String()
	if !utf8.ValidString(body) {
		body = strings.ToValidUTF8(body, "\uFFFD")
	}
	return strings.ReplaceAll(strings.ReplaceAll(body, "\uFFFE", `\ufffe`), "\uFFFF", `\uffff`), nil
}

func (e *envelope) clone() *envelope {
	c := *e
	c.Extensions = maps.Clone(e.Extensions)
	return &c
}
