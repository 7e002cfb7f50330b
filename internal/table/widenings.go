package table

import (
	"cmp"
	"context"
	"strings"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/hook"
	"github.com/etl/etl/internal/schema"
)

// widenings tells the task how a table's types change: it reports each widening with
// the document that caused it, and has documents read again whose rows lose their spelling.
//
// The catalog may have a wider schema than the task's files when the table is opened,
// because an attempt failed after it had entered that, or because another writer did. No
// document then changes the schema. So until the commit, the cause is sought by taking
// each row through the schema of the files.
type widenings struct {
	// converted is the schema up to which the rows' conversions have been considered, and reported the one up to which the task was told.
	converted, reported *schema.Schema
	// seeking is set while the schema has widenings that no document has explained.
	seeking bool
}

func newWidenings(written, present *schema.Schema) widenings {
	return widenings{converted: written, reported: cmp.Or(written, present), seeking: len(present.Widenings(written)) > 0}
}

// noteChange is for a change of schema that a document has made.
func (t *table) noteChange(ctx context.Context, before, after *schema.Schema, document string) {
	// The rows so far were packed with the earlier schema, which may have come from the catalog.
	if before != nil {
		t.noteConversions(ctx, before)
	}
	t.noteConversions(ctx, after)
	if !t.seeking {
		t.report(ctx, after, document)
	}
}

// settleWidenings is for the end of a commit. What is left has no document: it came from another writer, or from the source's description.
func (t *table) settleWidenings(ctx context.Context) {
	t.noteConversions(ctx, t.Schema)
	t.report(ctx, t.Schema, "")
	t.seeking = false
}

func (t *table) noteConversions(ctx context.Context, upTo *schema.Schema) {
	for _, w := range upTo.Widenings(t.converted) {
		if w.Respells && !t.Settings.History {
			hook.From(ctx).Reread(t.Name)
			break
		}
	}
	t.converted = upTo
}

func (t *table) report(ctx context.Context, upTo *schema.Schema, document string) {
	for _, w := range upTo.Widenings(t.reported) {
		hook.From(ctx).Widened(hook.Widening{Table: t.Name, Column: w.Path, From: w.From.Type(), To: w.To.Type(), Document: strings.Clone(document)})
	}
	t.reported = upTo
}

// seekCause reports the widenings that an accepted row would have made, had the schema not had them already.
func (t *table) seekCause(ctx context.Context, row *etl.Row, document string, k *schema.Caster) {
	next, bindings, err := t.reported.Bind(row.Shape, t.Settings)
	if err != nil {
		return
	}
	for i := range bindings {
		b := &bindings[i]
		if b.Repeat {
			continue
		}
		if changed, _, _ := k.Accept(&next.Columns[b.Column], b, row.Values[i]); changed != nil {
			next = next.Clone()
			next.Columns[b.Column] = *changed
		}
	}
	if next != t.reported {
		t.report(ctx, next, document)
		t.seeking = len(t.Schema.Widenings(next)) > 0
	}
}
