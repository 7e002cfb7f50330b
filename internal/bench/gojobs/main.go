// Command gojobs runs a benchmark job through the library with default
// settings: a Go function by its name, or a script by its path.
//
//	gojobs JOB|FILE.js COLLECTION DATA OUT STATE
//
// With $CPUPROFILE set, it writes a profile there.
package main

import (
	"context"
	"log"
	"os"
	"runtime/pprof"

	"github.com/etl/etl"
	"github.com/etl/etl/sink/parquet"
	"github.com/etl/etl/source/file"
	"github.com/etl/etl/transform/js"
)

func main() {
	if len(os.Args) != 6 {
		log.Fatal("usage: gojobs JOB|FILE.js COLLECTION DATA OUT STATE")
	}
	if err := run(os.Args[1], os.Args[2], os.Args[3], os.Args[4], os.Args[5]); err != nil {
		log.Fatal(err)
	}
}

func run(job, collection, data, out, state string) error {
	if path := os.Getenv("CPUPROFILE"); path != "" {
		f, err := os.Create(path)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	transformer := jobs()[job]
	if transformer == nil {
		code, err := os.ReadFile(job)
		if err != nil {
			return err
		}
		if transformer, err = js.Compile(job, string(code)); err != nil {
			return err
		}
	}
	task, err := etl.NewTask(etl.Config{
		Source:     file.New(data),
		Transforms: []etl.Transform{{Collections: []string{collection}, Transformer: transformer}},
		Sink:       parquet.New(parquet.Config{To: []parquet.Destination{parquet.Dir(out)}}),
		StateDir:   state,
	})
	if err != nil {
		return err
	}
	defer task.Close()
	_, err = task.RunOnce(context.Background())
	return err
}
