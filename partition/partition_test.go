package partition_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/partition"
)

func Example() {
	ordered := time.Date(2024, time.March, 9, 17, 5, 0, 0, time.UTC)
	path, _ := partition.Path(append(partition.Month(ordered), etl.F("dock", etl.String("quay/7"))))
	fmt.Println(path)

	keys, _ := partition.Parse(path)
	fmt.Println(keys)
	// Output:
	// year=2024/month=3/dock=quay%2F7
	// [{year 2024} {month 3} {dock quay/7}]
}

func TestPath(t *testing.T) {
	at := time.Date(2024, time.January, 1, 5, 6, 7, 0, time.FixedZone("", 9*3600))
	text := func(s string) []etl.Field { return []etl.Field{etl.F("k", etl.String(s))} }
	for want, keys := range map[string][]etl.Field{
		"":                                      nil,
		"year=2023/month=12/day=31":             partition.Day(at),
		"_partition=2023-12-31-20-06":           partition.By(etl.Time(at)),
		"_partition=1.5":                        partition.By(etl.Float(1.5)),
		"_partition=__HIVE_DEFAULT_PARTITION__": partition.By(etl.Value{}),
		"k=%5F_HIVE_DEFAULT_PARTITION__":        text(partition.Null),
		"n=__HIVE_DEFAULT_PARTITION__":          {etl.F("n", etl.Float(math.NaN()))},
		"k=NaN":                                 text("NaN"),
		"k=":                                    text(""),
		"k=%4EULL":                              text("NULL"),
		"k=%6Eull":                              text("null"),
		"k=5%25":                                text("5%"),
		"k=x%3Dy":                               text("x=y"),
		"k=..%2F..%5C.%2E":                      text(`../..\..`),
		"k=King%27s Øvre%20":                    text("King's Øvre "),
		"k=a%2Eparquet":                         text("a.parquet"),
	} {
		if got, err := partition.Path(keys); got != want || err != nil {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
	long := text(strings.Repeat("x", 250))[0]
	for _, keys := range [][]etl.Field{
		text("\xff"), text(strings.Repeat("x", 254)), text(strings.Repeat("%", 85)), {long, long, long},
		{{Name: ""}}, {{Name: "a/b"}}, {{Name: ".."}}, {{Name: "a=b"}}, partition.By(etl.Float(math.Inf(-1))),
	} {
		if got, err := partition.Path(keys); err == nil {
			t.Errorf("%.40v gave %.40q", keys, got)
		}
	}
	for _, path := range []string{"plain", "k=%zz", "=v", "k=v/", "/k=v"} {
		if keys, err := partition.Parse(path); err == nil {
			t.Errorf("%q gave %v", path, keys)
		}
	}
}

func checkRoundTrip(t *testing.T, name, value string) {
	_, _ = partition.Parse(value) // must not panic
	path, err := partition.Path([]etl.Field{etl.F(name, etl.String(value)), etl.F("none", etl.Value{})})
	if err != nil {
		return
	}
	if !filepath.IsLocal(path) || strings.Count(path, "/") != 1 || strings.ContainsAny(path, "\\:*?\x00") {
		t.Fatalf("%q=%q gave the unsafe path %q", name, value, path)
	}
	keys, err := partition.Parse(path)
	if err != nil || len(keys) != 2 || keys[0].Name != name || !keys[0].Value.Equal(etl.String(value)) || !keys[1].Value.IsNull() {
		t.Fatalf("%q=%q came back from %q as %v, %v", name, value, path, keys, err)
	}
}

func TestRandomRoundTrips(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	parts := []string{"/", "..", "%", "2F", "=", " ", "+", "é", "\n", `\`, "NULL", partition.Null, ".parquet", "a"}
	for range 2000 {
		value := ""
		for range random.IntN(5) {
			value += parts[random.IntN(len(parts))]
		}
		checkRoundTrip(t, "k", value)
	}
}

func FuzzRoundTrip(f *testing.F) {
	f.Add("k", "a/b=c%")
	f.Add("../k", partition.Null)
	f.Fuzz(checkRoundTrip)
}
