// Command service is a service that embeds a task and its dashboard. It takes
// orders over HTTP, and keeps a Parquet table of them under the working folder.
//
//	OPERATOR_PASSWORD=... go run ./examples/service
//	curl -X PUT -d '{"Product":"Tea","Units":2}' localhost:8080/orders/1
//
// The dashboard is at http://localhost:8080/etl/, and /login unlocks its actions.
package main

import (
	"context"
	"crypto/subtle"
	"errors"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/etl/etl"
	"github.com/etl/etl/host/dashboard"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/source/memory"
	"github.com/etl/etl/transform/js"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	listener, err := net.Listen("tcp", "127.0.0.1:8080")
	if err == nil {
		err = serve(ctx, listener, "out/service", os.Getenv("OPERATOR_PASSWORD"))
	}
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func serve(ctx context.Context, listener net.Listener, dir, password string) error {
	orders := memory.New() // a real service gives the task its database: see source/postgres
	script, err := js.Compile("sales.js", `loadToSales(noPartition(), { Product: this.Product, Units: this.Units })`)
	if err != nil {
		return err
	}
	task, err := etl.NewTask(etl.Config{
		Name:       "sales",
		Source:     orders,
		Transforms: []etl.Transform{{Collections: []string{"Orders"}, Transformer: script}},
		Sink:       parquet.New(parquet.Config{To: []parquet.Destination{parquet.Dir(filepath.Join(dir, "lake"))}}),
		StateDir:   filepath.Join(dir, "state"),
		Logger:     slog.Default(),
	})
	if err != nil {
		return err
	}
	defer task.Close()
	// An in-memory source starts empty each time, so the task starts over too.
	if err := task.Reset(ctx, ""); err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	board, err := dashboard.New(ctx, dashboard.Config{Tasks: []*etl.Task{task}, Authorize: func(r *http.Request) dashboard.Access {
		if _, given, _ := r.BasicAuth(); password != "" && subtle.ConstantTimeCompare([]byte(given), []byte(password)) == 1 {
			return dashboard.AccessControl
		}
		return dashboard.AccessCounts
	}})
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("/etl/", board)
	// Visiting this makes a browser ask for the password, and send it from then on.
	mux.HandleFunc("GET /login", func(w http.ResponseWriter, r *http.Request) {
		if _, given, _ := r.BasicAuth(); given == "" {
			w.Header().Set("WWW-Authenticate", `Basic realm="operators"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		http.Redirect(w, r, "/etl/", http.StatusFound)
	})
	mux.HandleFunc("PUT /orders/{id}", func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		orders.Put("Orders", "orders/"+r.PathValue("id"), body)
	})

	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	group.Go(func() error { return task.Run(ctx) })
	group.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	return group.Wait()
}
