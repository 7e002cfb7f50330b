package thirdpartytest_test

import (
	"encoding/pem"
	"maps"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/etl/etl/internal/testenv"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/sink/s3"
)

// gofakes3 differs from Amazon in two ways that the destination allows for. It does
// not URL-encode its listings. And with the SDK's default checksum, it stores the
// framing of an upload over TLS as the object's content.
func TestFilesComeBackFromGofakes3(t *testing.T) {
	server := httptest.NewTLSServer(gofakes3.New(s3mem.New(), gofakes3.WithAutoBucket(true)).Server())
	defer server.Close()
	bundle := filepath.Join(t.TempDir(), "ca.pem")
	check(t, os.WriteFile(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	testenv.IsolateAWS(t, server.URL)
	t.Setenv("AWS_CA_BUNDLE", bundle)
	d := s3.New(s3.Config{Bucket: "acme", Prefix: "lake", PathStyle: true, PartSize: 5 << 20})
	ctx, owner := t.Context(), parquet.Owner{ID: "abc", Epoch: 1}
	check(t, d.Ping(ctx))

	want := map[string]string{"T/k=a%2Fb +é/small.parquet": "abc", "T/large.parquet": strings.Repeat("0123456789a", 500_000)}
	for path, content := range want {
		staged, err := d.Stage(ctx, owner, path, []byte(content))
		check(t, err)
		check(t, d.Publish(ctx, []parquet.Staged{staged}, nil))
	}
	want["T/created.json"] = "def"
	check(t, d.Create(ctx, owner, "T/created.json", []byte("def")))

	got := map[string]string{}
	for file, err := range d.List(ctx, "") {
		check(t, err)
		data, err := d.Read(ctx, file.Path)
		check(t, err)
		got[file.Path] = string(data)
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %.40q, want %.40q", got, want)
	}
}
