package parquettest

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/google/uuid"
)

// DeltaFile is a data file that is in a Delta table.
type DeltaFile struct {
	Data []byte
	// Vector is the log's reference to its deletion vector, or nil. Deleted has the positions that this marks.
	Vector  json.RawMessage
	Deleted *roaring64.Bitmap
}

var forbiddenNull = regexp.MustCompile(`"(partitionValues|partitionColumns|configuration|options)":null`)

// DeltaFiles replays the logs among a destination's files, which are keyed by path. It
// returns the data files of the newest versions, and fails if one is missing. It reads no checkpoints.
func DeltaFiles(t testing.TB, files map[string][]byte) map[string]DeltaFile {
	t.Helper()
	type fileAction struct {
		Path           string
		DeletionVector json.RawMessage
	}
	type identity struct{ path, vector string }
	listed := map[identity]bool{}
	for _, path := range slices.Sorted(maps.Keys(files)) {
		table, name, _ := strings.Cut(path, "/_delta_log/")
		if !strings.HasSuffix(name, ".json") {
			continue
		}
		if null := forbiddenNull.Find(files[path]); null != nil {
			t.Fatalf("%s has %s, which readers refuse", path, null)
		}
		for line := range bytes.Lines(files[path]) {
			var action struct{ Add, Remove fileAction }
			must(t, json.Unmarshal(line, &action))
			file, err := url.PathUnescape(table + "/" + action.Add.Path + action.Remove.Path)
			must(t, err)
			delete(listed, identity{file, string(action.Remove.DeletionVector)})
			if action.Add.Path != "" {
				listed[identity{file, string(action.Add.DeletionVector)}] = true
			}
		}
	}
	live := map[string]DeltaFile{}
	for id := range listed {
		if _, twice := live[id.path]; twice || files[id.path] == nil {
			t.Fatalf("the log lists %s, which it lists twice or which is missing", id.path)
		}
		file := DeltaFile{Data: files[id.path], Deleted: roaring64.New()}
		if id.vector != "" {
			table, _, _ := strings.Cut(id.path, "/")
			file.Vector = json.RawMessage(id.vector)
			file.Deleted = readVector(t, files, table, file.Vector)
		}
		live[id.path] = file
	}
	return live
}

// DeltaRows returns the rows of the [DeltaFiles] that are not deleted.
func DeltaRows(t testing.TB, files map[string][]byte) (rows []Row) {
	t.Helper()
	for path, file := range DeltaFiles(t, files) {
		for i, row := range Decode(t, path, file.Data) {
			if !file.Deleted.ContainsInt(i) {
				rows = append(rows, row)
			}
		}
	}
	return rows
}

func readVector(t testing.TB, files map[string][]byte, table string, reference []byte) *roaring64.Bitmap {
	t.Helper()
	var v struct {
		PathOrInlineDv      string
		Offset, SizeInBytes int
		Cardinality         uint64
	}
	must(t, json.Unmarshal(reference, &v))
	const z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
	var id []byte
	for digits := range slices.Chunk([]byte(v.PathOrInlineDv), 5) {
		n := 0
		for _, digit := range digits {
			n = 85*n + strings.IndexByte(z85, digit)
		}
		id = binary.BigEndian.AppendUint32(id, uint32(n))
	}
	path := table + "/deletion_vector_" + uuid.UUID(id).String() + ".bin"
	if files[path] == nil {
		t.Fatalf("the log lists %s, which is missing", path)
	}
	// The bitmap lies between its length and its checksum, and starts with a magic number.
	framed := files[path][v.Offset:]
	bitmap, checksum := framed[4:4+v.SizeInBytes], framed[4+v.SizeInBytes:]
	deleted := roaring64.New()
	must(t, deleted.UnmarshalBinary(bitmap[4:]))
	if deleted.GetCardinality() != v.Cardinality || binary.BigEndian.Uint32(checksum) != crc32.ChecksumIEEE(bitmap) {
		t.Fatalf("%s does not agree with %s", path, reference)
	}
	return deleted
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
