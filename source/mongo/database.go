package mongo

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/bsonjson"
)

// requestTimeout is how long the server may leave a request unanswered.
const requestTimeout = 30 * time.Second

// database sends requests to the primary, each with a deadline.
type database struct {
	*mongo.Database
	timeout   time.Duration
	heartbeat func()
	close     func()
	// sharded is set by now, which is the first request of every user.
	sharded bool
}

// call runs a request, and cancels it if the server does not answer in time.
func (db *database) call(ctx context.Context, request func(context.Context) error) error {
	return db.longCall(ctx, "", request)
}

// longCall is call for a request that may rightly take long, as a search through
// much of the oplog does. The deadline is put off for as long as the server says,
// on another connection, that it is working on a request with this comment.
func (db *database) longCall(ctx context.Context, comment string, request func(context.Context) error) error {
	errSilent := errors.New("the server gave no answer in time")
	ctx, cancel := context.WithCancelCause(ctx)
	deadline := time.AfterFunc(db.timeout, func() { cancel(errSilent) })
	var prober sync.WaitGroup
	if comment != "" {
		prober.Go(func() {
			for sleep(ctx, db.timeout/3) {
				if db.isRunning(ctx, comment) {
					deadline.Reset(db.timeout)
					db.heartbeat()
				}
			}
		})
	}
	err := request(ctx)
	cancel(nil)
	prober.Wait()
	deadline.Stop()
	if err != nil && errors.Is(context.Cause(ctx), errSilent) {
		return fmt.Errorf("%w: %w (%v)", etl.ErrUnreachable, errSilent, db.timeout)
	}
	return err
}

// isRunning asks about the user's own operations, which needs no right.
func (db *database) isRunning(ctx context.Context, comment string) bool {
	reply, err := db.admin().RunCommand(ctx, aggregate(1,
		bson.M{"$currentOp": bson.M{"localOps": true}},
		bson.M{"$match": bson.M{"command.comment": comment}},
	)).Raw()
	return err == nil && !reply.Lookup("cursor", "firstBatch", "0").IsZero()
}

func (db *database) admin() *mongo.Database { return db.Client().Database("admin") }

// aggregate returns the command that runs a pipeline on a collection or, given 1, on the database.
func aggregate(collection any, pipeline ...bson.M) bson.D {
	return bson.D{{Key: "aggregate", Value: collection}, {Key: "pipeline", Value: pipeline}, {Key: "cursor", Value: bson.M{}}}
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// closeQuickly frees something on the server. It may fail, since the server lets such things expire.
func closeQuickly(free func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = free(ctx)
}

// command runs a command on this database or on admin, and returns the reply.
func (db *database) command(ctx context.Context, on *mongo.Database, command bson.D) (reply bson.Raw, err error) {
	err = db.call(ctx, func(ctx context.Context) (err error) {
		reply, err = on.RunCommand(ctx, command).Raw()
		return err
	})
	return reply, err
}

// each runs a command that gives a cursor, and visits its documents until visit
// returns false. A document is valid only during the visit.
func (db *database) each(ctx context.Context, command bson.D, visit func(doc []byte) bool) error {
	var cursor *mongo.Cursor
	err := db.call(ctx, func(ctx context.Context) (err error) {
		cursor, err = db.RunCommandCursor(ctx, command)
		return err
	})
	if err != nil {
		return err
	}
	defer closeQuickly(cursor.Close)
	// Each of the server's answers has a deadline of its own.
	for more := true; more && err == nil; {
		err = db.call(ctx, func(ctx context.Context) error {
			for {
				more = cursor.Next(ctx) && visit(cursor.Current)
				if !more || cursor.RemainingBatchLength() == 0 {
					return cursor.Err()
				}
			}
		})
	}
	return err
}

// now returns the time of the latest write.
func (db *database) now(ctx context.Context) (clusterTime, error) {
	hello := bson.D{{Key: "hello", Value: 1}}
	reply, err := db.command(ctx, db.Database, hello)
	if err != nil {
		return 0, err
	}
	db.sharded = bsonjson.Text(reply.Lookup("msg")) == "isdbgrid"
	if db.sharded {
		// A router learns of writes through other routers only from the shards, and a change stream asks them all.
		if err := db.tryChangeStream(ctx); err != nil {
			return 0, err
		}
		if reply, err = db.command(ctx, db.Database, hello); err != nil {
			return 0, err
		}
	}
	now := timeOf(reply.Lookup("operationTime"))
	if now == 0 {
		return 0, etl.Permanent(errors.New("change streams need a replica set, and this server is not in one: " +
			"start mongod with --replSet NAME and run rs.initiate(); one node is enough"))
	}
	return now, nil
}

// tryChangeStream opens a change stream and closes it again.
func (db *database) tryChangeStream(ctx context.Context) error {
	stream, err := openChangeStream(ctx, db, options.ChangeStream().SetFullDocument(options.WhenAvailable), 1)
	if err == nil {
		stream.close()
	}
	return err
}
