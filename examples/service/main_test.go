package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/etl/etl/internal/testenv"
)

func TestAnOrderReachesTheTableAcrossRestarts(t *testing.T) {
	dir := t.TempDir()
	for range 2 {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		ctx, stop := context.WithCancel(t.Context())
		done := make(chan error, 1)
		go func() { done <- serve(ctx, listener, dir, "dummy") }()
		call := func(method, user, path, body string) string {
			r, _ := http.NewRequest(method, "http://"+user+listener.Addr().String()+path, strings.NewReader(body))
			response, err := http.DefaultClient.Do(r)
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			answer, _ := io.ReadAll(response.Body)
			return string(answer)
		}
		call("PUT", "", "/orders/1", `{"Product":"Tea","Units":2}`)
		testenv.Eventually(t, "the row", func() bool { return strings.Contains(call("GET", "", "/etl/api/tasks", ""), `"rows":1,`) })
		for user, want := range map[string]string{"operator:dummy@": `"Units"`, "operator:wrong@": "not authorised"} {
			if got := call("GET", user, "/etl/api/tables?task=sales", ""); !strings.Contains(got, want) {
				t.Errorf("%s: %s", user, got)
			}
		}
		stop()
		if err := <-done; err != nil {
			t.Fatal(err)
		}
	}
}
