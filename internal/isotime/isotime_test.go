package isotime_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/etl/etl/internal/isotime"
)

func TestReadsWhatTimeFormats(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 3))
	for range 5000 {
		want := time.Unix(rng.Int64N(3e11)-6e10, rng.Int64N(1e9)).In(time.FixedZone("", (rng.IntN(27)-13)*1800))
		for _, text := range []string{
			want.Format(time.RFC3339Nano), want.Format("2006-01-02T15:04:05.000000000-0700"), want.UTC().Format("2006-01-02T15:04:05.999999999"),
		} {
			if got, ok := isotime.Parse(text); !ok || !got.Equal(want) {
				t.Fatalf("%s reads as %v, %v", text, got, ok)
			}
		}
	}
}

func TestRefusesOtherText(t *testing.T) {
	for _, text := range []string{
		"", "2024-01-02", "2023-02-29T00:00:00", "2024-13-01T00:00:00", "2024-01-02T24:00:00", "2024-01-02 03:04:05",
		"2024-01-02T03:04:05.", "2024-01-02T03:04:05Zx", "2024-01-02T03:04:05+2", "2024-01-02T03:04:05*02:00", "2024-01-xxT03:04:05",
	} {
		if got, ok := isotime.Parse(text); ok {
			t.Errorf("%q reads as %v", text, got)
		}
	}
}

func TestReadIsTheReverseOfFormat(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 20_000 {
		days := random.Int64N(1<<(1+random.IntN(32))) - random.Int64N(1<<21)
		form := isotime.Form(1 + random.IntN(3))
		want := time.Unix(min(days, 1<<31)*86400, 0).UTC()
		if form != isotime.Date {
			want = want.Add(time.Duration(random.Int64N(int64(24 * time.Hour))))
		}
		text := isotime.Format(want, form)
		if got, gotForm := isotime.Read(strings.Replace(text, "T", " ", random.IntN(2))); gotForm != form || !got.Equal(want) {
			t.Fatalf("%s gave %v in form %d", text, got, gotForm)
		}
	}
	for _, text := range []string{"2023-02-29", "2024-04-31", "+2024-01-02", "+00x024-01-02", "+002024-01", "-000001-13-01", "2024-01-02 03:04", "2024-01-02Z"} {
		if got, form := isotime.Read(text); form != isotime.None {
			t.Errorf("%s gave %v", text, got)
		}
	}
}
