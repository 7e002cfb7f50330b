package aggregate_test

import (
	"bytes"
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/etl/etl"
	"github.com/etl/etl/sink/aggregate"
	"github.com/etl/etl/source/memory"
)

const countByKey = `
groupBy(r => r.K).aggregate(g => ({ K: g.key, N: g.values.reduce((n, r) => n + r.N, 0) }))`

func TestAllDocsMapsEveryCollection(t *testing.T) {
	ix, err := aggregate.Compile("Counts", `
		map('@all_docs', d => ({ K: metadataFor(d)['@collection'], N: 1 }))
		map('Pets', d => ({ K: 'Pets', N: 10 }))`+countByKey)
	must(t, err)
	source := memory.New()
	source.Put("Pets", "pets/1", `{}`)
	source.Put("Vets", "vets/1", `{}`)
	source.Put("Vets", "vets/2", `{}`)
	runOnce(t, indexTask(t, source, ix, nil))
	wantResult(t, ix, "Pets", `{"K":"Pets","N":11}`)
	wantResult(t, ix, "Vets", `{"K":"Vets","N":2}`)
}

func TestIndexHelpers(t *testing.T) {
	source := memory.New()
	source.Put("Posts", "posts/1", `{"By":"a","Next":"posts/2","Big":9007199254740993,
		"Replies":[{"By":"b","Replies":[{"By":"d","Replies":null}]},{"By":"c","Replies":[]}],
		"@metadata":{"@attachments":[{"Name":"a.png","Size":3}],"@counters":["likes"],"@timeseries":["views"]}}`)
	source.Put("Others", "posts/2", `{"By":"z","Next":"posts/3"}`)
	source.Put("Others", "posts/3", `{"By":"y","Next":"posts/2"}`)
	for expression, want := range map[string]string{
		`recurse(p, x => x.Replies).map(x => x.By)`:                                  `["a","b","c","d"]`,
		`recurse(p, x => load(x.Next, 'Others')).map(x => x.By)`:                     `["a","z","y"]`,
		`recurse(p.Gone, x => x.Replies)`:                                            `[]`,
		`[metadataFor(p)['@id'], attachmentsFor(p).map(a => a.Name + a.Size)]`:       `["posts/1",["a.png3"]]`,
		`[counterNamesFor(p), timeSeriesNamesFor(p), counterNamesFor(load(p.Next))]`: `[["likes"],["views"],[]]`,
		`[loadAttachment(p, 'b.png'), loadAttachments(load(p.Next))]`:                `[null,[]]`,
		`[' -1.5e1 ', '1,234', '.5', 7, p.Big].map(tryConvertToNumber)`:              `[-15,1234,0.5,7,9007199254740993]`,
		`['', '0x10', '1a', true, null, p.Gone, [1]].map(tryConvertToNumber)`:        `[null,null,null,null,null,null,null]`,
		`[createField('f', 1, { storage: true }), boost(2, 5)]`:                      `[{"$name":"f","$value":1,"$options":{"storage":true}},2]`,
	} {
		ix, err := aggregate.Compile("X", `map('Posts', p => ({ K: 1, V: `+expression+` })); groupBy(r => r.K).aggregate(g => g.values[0])`)
		must(t, err)
		runOnce(t, indexTask(t, source, ix, nil))
		wantResult(t, ix, 1, `{"K":1,"V":`+want+`}`)
	}
	for expression, want := range map[string]string{
		`loadAttachment(p, 'A.png')`: "loadAttachment is not available",
		`loadAttachments(p)`:         "loadAttachments is not available",
		`recurse(p)`:                 "recurse needs",
	} {
		ix, err := aggregate.Compile("X", `map('Posts', p => ({ K: 1, N: `+expression+` }))`+countByKey)
		must(t, err)
		if _, err := indexTask(t, source, ix, nil).RunOnce(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", expression, err, want)
		}
	}
}

func TestUnsupportedIndexesSaySo(t *testing.T) {
	for code, want := range map[string]string{
		`timeSeries.map('Pets', 'Pulse', s => ({ K: s.Name, N: 1 }))` + countByKey:  "timeSeries is not supported",
		`counters.map('Pets', 'Likes', c => ({ K: c.Name }))`:                       "counters is not supported",
		`map('Pets', p => ({ V: createVector(p.Name) }))`:                           "createVector is not supported",
		`map('Pets', p => ({ K: createSpatialField(p.Lat, p.Lng) }))` + countByKey:  "createSpatialField is not supported",
		`map('Pets', p => ({ K: p.Name }))`:                                         "only maps is not supported",
		`from pet in docs.Pets select new { pet.Name, N = 1 }`:                      "LINQ index is not supported",
		`docs.Pets.Select(pet => new { Name = pet.Name })`:                          "LINQ index is not supported",
		"map('Pets', p => p)\nfrom r in results group r by r.K into g select g.Key": "LINQ index is not supported",
	} {
		if _, err := aggregate.Compile("X", code); !errors.As(err, new(*etl.ScriptError)) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", code, err, want)
		}
	}
	_, err := aggregate.Compile("X", `map('Pets', p => p.counters.map(counters => ({ K: counters, N: 1 })))`+countByKey)
	must(t, err)
}

func TestAMisspeltCollectionIsNamed(t *testing.T) {
	ix, err := aggregate.Compile("Counts", `map('Pest', p => ({ K: p.Kind, N: 1 }))`+countByKey)
	must(t, err)
	source := memory.New()
	source.Put("Pets", "pets/1", `{}`)
	var log bytes.Buffer
	runOnce(t, newTask(t, etl.Config{Source: source, Transforms: ix.Transforms(), Sink: ix, Logger: slog.New(slog.NewTextHandler(&log, nil))}))
	if !strings.Contains(log.String(), "found no documents in Pest") {
		t.Errorf("the log is %q", log.String())
	}
}
