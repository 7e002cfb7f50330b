package js_test

import (
	"slices"
	"testing"

	"github.com/etl/etl"
)

func TestBothDialects(t *testing.T) {
	results := run(t, `
		loadToRides(noPartition(), { Km: this.Km });
		loadTo('rides-raw.v2', partitionBy(this.Zone), this);
		const key = partitionBy(['at', new Date(0)], ['zone', this.Gone]), row = { A: 1 };
		row.B = loadToRides(key, row).A + 1;
		loadToRides(key, row);
		loadToRides(partitionBy([['b', 1], ['1', 2]]), {});
		loadToJobs({ Gone: this.Gone, Money: { Value: 1, Type: 'Double' } });
		loadTo('jobs.fifo', this, { Type: 'job', Time: new Date(0) });
		loadToJobs(new (class { N = 1; get skipped() { return 2 } })(), undefined);`,
		`{"Km":4,"Zone":"north","@metadata":{"Own":1}}`)
	wantLines(t, results,
		`Rides {"Km":4}`,
		`rides-raw.v2/_partition=north {"Km":4,"Zone":"north"}`,
		`Rides/at=1970-01-01T00:00:00Z/zone=null {"A":1}`,
		`Rides/at=1970-01-01T00:00:00Z/zone=null {"A":1,"B":2}`,
		`Rides/b=1/1=2 {}`,
		`Jobs {"Gone":null,"Money":{"Value":1,"Type":"Double"}}`,
		`jobs.fifo/Type=job/Time=1970-01-01T00:00:00Z {"Km":4,"Zone":"north","@metadata":{"Own":1}}`,
		`Jobs {"N":1}`)
	for i, row := range results.Rows("") {
		if row.Shape.Event != (i >= 5) {
			t.Errorf("%s: Event is %v", row, row.Shape.Event)
		}
	}
	if at := results.Rows("Rides")[1].Key("at"); at.Kind() != etl.KindTimestamp {
		t.Errorf("a Date key is a %s", at.Kind())
	}
}

func TestMetadataInCopies(t *testing.T) {
	wantLines(t, run(t, `const meta = getMetadata(this); loadToT(this); meta.Own = 2; delete meta['@change-vector']; loadToT(this)`,
		`{"@metadata":{"Own":1}}`, `{"A":1}`),
		`T {"@metadata":{"Own":1}}`,
		`T {"@metadata":{"Own":2,"@id":"Docs/1","@collection":"Docs","@last-modified":"2000-01-01T00:00:00.0000000Z"}}`,
		`T {"A":1}`, `T {"A":1}`)
}

func TestCellTypes(t *testing.T) {
	const body = `{"Fare":2.75,"Two":2.0,"At":"2023-03-09T07:15:00+02:00","Phone":{"Type":"Mobile","Value":"5"},"Big":18446744073709551615}`
	for _, c := range []struct {
		expr     string
		kind     etl.Kind
		text     string
		declared bool
	}{
		{"this.Fare * 4", etl.KindInt64, "11", false},
		{"this.Two", etl.KindInt64, "2", false},
		{"-0", etl.KindInt64, "0", false},
		{"1e18", etl.KindInt64, "1000000000000000000", false},
		{"1e19", etl.KindFloat64, "10000000000000000000", false},
		{"0 / 0", etl.KindFloat64, "NaN", false},
		{"this.Big", etl.KindDecimal, "18446744073709551615", false},
		{"2n ** 70n", etl.KindDecimal, "1180591620717411303424", false},
		{"this.At", etl.KindString, "2023-03-09T07:15:00+02:00", false},
		{"new Date(this.At)", etl.KindTimestamp, "2023-03-09T05:15:00Z", false},
		{"new String('é')", etl.KindString, "é", false},
		{"new Boolean(false)", etl.KindBool, "false", false},
		{"Math.max", etl.KindNull, "null", false},
		{"new Uint8Array([104, 105])", etl.KindBinary, "aGk=", false},
		{"({ a: undefined, b: [, NaN, new Date(0)], c: {}, d: [] })", etl.KindJSON, `{"a":null,"b":[null,null,"1970-01-01T00:00:00Z"],"c":{},"d":[]}`, false},
		{"({ toJSON: () => 5 })", etl.KindInt64, "5", false},
		{"this.Phone", etl.KindJSON, `{"Type":"Mobile","Value":"5"}`, false},
		{"({ Value: 1, Type: 'Double', Unit: 'kg' })", etl.KindJSON, `{"Value":1,"Type":"Double","Unit":"kg"}`, false},
		{"({ Value: 255, Type: 'BYTE' })", etl.KindUint8, "255", true},
		{"({ Type: 'SByte', Value: -128 })", etl.KindInt8, "-128", true},
		{"({ Value: this.Big, Type: 'UInt64' })", etl.KindUint64, "18446744073709551615", true},
		{"({ Value: 0.1, Type: 'Single' })", etl.KindFloat32, "0.1", true},
		{"({ Value: 5, Type: 'Double' })", etl.KindFloat64, "5", true},
		{"({ Value: this.Fare, Type: 'decimal' })", etl.KindDecimal, "2.75", true},
		{"({ Value: '2023-03-09', Type: 'Date' })", etl.KindDate, "2023-03-09", true},
		{"({ Value: this.At, Type: 'String' })", etl.KindString, "2023-03-09T07:15:00+02:00", true},
		{"({ Value: 'aGk=', Type: 'Binary' })", etl.KindBinary, "aGk=", true},
	} {
		results := run(t, "loadToT(noPartition(), { V: "+c.expr+" })", body)
		if err := results.Err(); err != nil {
			t.Errorf("%s: %v", c.expr, err)
			continue
		}
		row := results.Rows("T")[0]
		if v := row.Get("V"); v.Kind() != c.kind || v.String() != c.text || (row.Shape.Columns[0].Kind == c.kind) != (c.declared || c.kind == etl.KindNull) {
			t.Errorf("%s is the %s %s in %v, want the %s %s", c.expr, v.Kind(), v, row.Shape.Columns, c.kind, c.text)
		}
	}
}

func TestNullKeepsItsDeclaredType(t *testing.T) {
	rows := run(t, `loadToT(noPartition(), { N: { Value: this.N, Type: 'Int16' }, D: { Value: this.N, Type: 'Decimal', Precision: 9, Scale: 2 } })`, `{}`).Rows("T")
	want := []etl.Column{{Name: "N", Kind: etl.KindInt16}, {Name: "D", Kind: etl.KindDecimal, Precision: 9, Scale: 2}}
	if !slices.EqualFunc(rows[0].Shape.Columns, want, etl.Column.Equal) || rows[0].JSON() != `{"N":null,"D":null}` {
		t.Errorf("got %s in %v", rows[0], rows[0].Shape.Columns)
	}
}

func TestBadRows(t *testing.T) {
	failures(t, `{}`,
		"loadToT()", "loadToT takes",
		"loadToT(noPartition())", "an object as the row",
		"loadToT(noPartition(), 'text')", "not a string",
		"loadToT(noPartition(), [1])", "not an array",
		"loadToT(noPartition(), {}, {})", "loadToT takes",
		"loadToT(new Date(), {})", "partitionBy",
		"loadToT({}, noPartition())", "before the row",
		"loadToT('text')", "an object of data",
		"loadToT({}, 'text')", "attributes",
		"loadToT(new Map([[1, 2]]))", "is a Map",
		"loadTo(noPartition(), {})", "name of a table",
		"loadTo('', {})", "an empty string",
		"loadToT(partitionBy(), {})", "partitionBy needs",
		"loadToT(partitionBy(['a', 1, 2]), {})", "an array of 3",
		"loadToT(partitionBy('zone', 'east'), {})", "not a string",
		"loadToT(partitionBy([1, 2]), {})", "must be a string",
		"loadToT(partitionBy(['a', 1], ['a', 2]), {})", "twice",
		"loadToT(noPartition(1), {})", "no arguments",
		"loadToT({ When: new Date('teatime') })", `"When" is an invalid Date`,
		"loadToT({ Tags: [new Set([1])] })", `"Tags" is a Set`,
		"this.Me = this; loadToT(this)", "circular",
		"loadToT(noPartition(), { N: { Value: 256, Type: 'Byte' } })", "does not fit uint8",
		"loadToT(noPartition(), { N: { Value: 1.5, Type: 'Int32' } })", `"N"`,
		"loadToT(noPartition(), { N: { Value: 1, Type: 'Money' } })", `unknown Type "Money"`,
		"loadToT(noPartition(), { N: { Value: 1, Type: 'Decimal', Precision: 39 } })", "Precision",
	)
}

func TestRowsAreWrittenWhole(t *testing.T) {
	wantLines(t, run(t, `
		try { loadToT({ A: 1, B: new Date(NaN) }) } catch {}
		loadToT({ A: 2, B: { get C() { try { loadToT({ X: 0, Y: new Set }) } catch {} loadToT({ Inner: [3] }); return 4 } }, D: 5 });`, `{}`),
		`T {"Inner":[3]}`, `T {"A":2,"B":{"C":4},"D":5}`)
}

func TestEqualRowsShareAShape(t *testing.T) {
	rows := run(t, `for (let i = 0; i < 20; i++) { const row = {}; row['c' + i % 10] = i; loadToT(noPartition(), row) }`, `{}`).Rows("T")
	for i := range 10 {
		if rows[i].Shape != rows[i+10].Shape || rows[i].Shape == rows[(i+1)%10].Shape {
			t.Errorf("row %d has the wrong shape", i)
		}
	}
}
