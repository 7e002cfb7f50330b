// Command customsource runs a task on a source of its own, which is in source.go.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/etl/etl"
	"github.com/etl/etl/etltest"
	"github.com/etl/etl/transform"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	names := transform.Func(func(_ context.Context, doc *etl.Document, out *etl.Output) error {
		out.Write("Users", nil, etl.F("Name", doc.Get("Name").Value()))
		return nil
	})
	// The journal is in memory, so the output and the state are too.
	journal, sink := new(Journal), &etltest.Sink{Mirror: true}
	task, err := etl.NewTask(etl.Config{
		Source:     Source{Journal: journal, Collection: "Users"},
		Transforms: []etl.Transform{{Transformer: names}},
		Sink:       sink,
		State:      etltest.NewStore(),
	})
	if err != nil {
		return err
	}
	defer task.Close()

	sync := func() error {
		_, err := task.RunOnce(ctx)
		fmt.Println(sink.Results().Current().Rows("Users"))
		return err
	}
	journal.Append("users/1", []byte(`{"Name": "Ada"}`))
	journal.Append("users/2", []byte(`{"Name": "Grace"}`))
	if err := sync(); err != nil {
		return err
	}
	journal.Append("users/1", nil)
	return sync()
}
