package record

import (
	"slices"
	"testing"
)

func sample() []Record {
	return []Record{
		{End: 5, Line: 1, Hash: 7, ID: "a/1", Label: "C"},
		{Start: 6, End: 9, Line: 3, ID: "2", Label: "C", Flags: Deleted},
		{Start: 9, End: 20, Line: 3, Flags: SharesLine | Local},
	}
}

func TestRecordsComeBackAsTheyWereStored(t *testing.T) {
	stored := Encode(nil, sample())
	got, rest, err := Decode(nil, append(stored, "more"...))
	if err != nil || !slices.Equal(got, sample()) || string(rest) != "more" {
		t.Errorf("got %+v and %q, error %v", got, rest, err)
	}
	for size := range len(stored) {
		if got, _, err := Decode(nil, stored[:size]); err == nil {
			t.Errorf("%d of %d bytes gave %+v", size, len(stored), got)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(Encode(nil, sample()))
	f.Fuzz(func(t *testing.T, data []byte) {
		if records, _, err := Decode(nil, data); err == nil {
			if again, _, err := Decode(nil, Encode(nil, records)); err != nil || !slices.Equal(records, again) {
				t.Fatalf("%+v came back as %+v, %v", records, again, err)
			}
		}
	})
}

func TestContents(t *testing.T) {
	for r, want := range map[Record]Contents{
		{Flags: Local}:                      NoIDs,
		{ID: "1", Flags: Local}:             BareIDs | LocalDocuments,
		{ID: "a/1", Label: "A"}:             SlashIDs | Labels,
		{ID: "1", Flags: Local | Deleted}:   BareIDs | BareDeletes | LocalDeletes,
		{ID: "a/1", Flags: Local | Deleted}: SlashIDs | LocalDeletes,
		{ID: "a/1", Flags: Tombstone}:       SlashIDs | Tombstones,
	} {
		if got := ContentsOf([]Record{r}); got != want {
			t.Errorf("%+v is of the kinds %b, want %b", r, got, want)
		}
	}
}
