package mongo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/etl/etl"
)

// Delete implements [etl.Deleter].
func (f *feed) Delete(ctx context.Context, docs []etl.Document) error {
	db := f.driver.db
	byCollection := map[string][]etl.Document{}
	for _, doc := range docs {
		if name, _, ok := splitID(doc.ID); ok {
			byCollection[name] = append(byCollection[name], doc)
		}
	}
	for name, docs := range byCollection {
		for part := range slices.Chunk(docs, keysPerQuery) {
			// A write between the read and the delete makes the transaction start over.
			err := transact(ctx, db, func(ctx context.Context) error { return deleteUnchanged(ctx, db, name, part) })
			if err != nil {
				return explain(fmt.Errorf("delete from %s: %w", name, err))
			}
			db.heartbeat()
		}
	}
	return nil
}

func deleteUnchanged(ctx context.Context, db *database, collection string, docs []etl.Document) error {
	var keys []key
	sent := map[string][]string{} // the content hashes, by key
	for _, doc := range docs {
		if k := keyOfID(doc.ID); k != nil {
			keys = append(keys, k)
			sent[k.text()] = append(sent[k.text()], contentHashOf(doc.Revision))
		}
	}
	var unchanged []key
	err := findKeys(ctx, db, collection, keys, moment{}, func(k key, doc []byte) bool {
		if slices.Contains(sent[k.text()], string(appendContentHash(nil, doc))) {
			unchanged = append(unchanged, k)
		}
		return true
	})
	if err != nil || len(unchanged) == 0 {
		return err
	}
	return db.call(ctx, func(ctx context.Context) error {
		_, err := db.Collection(collection).DeleteMany(ctx, filterByKeys(unchanged))
		return err
	})
}

// transact runs work in a transaction, and again after a conflict. It stands in for
// the client's WithTransaction, which commits and aborts without a deadline.
func transact(ctx context.Context, db *database, work func(context.Context) error) error {
	for pause := time.Millisecond; ; pause *= 2 {
		err := tryTransaction(ctx, db, work)
		labeled, ok := errors.AsType[mongo.LabeledError](err)
		conflict := ok && labeled.HasErrorLabel("TransientTransactionError")
		if !conflict || pause > db.timeout/2 || !sleep(ctx, pause) {
			return err
		}
	}
}

func tryTransaction(ctx context.Context, db *database, work func(context.Context) error) error {
	session, err := db.Client().StartSession()
	if err != nil {
		return err
	}
	defer closeQuickly(func(ctx context.Context) error {
		session.EndSession(ctx) // this aborts a transaction that is still open
		return nil
	})
	opts := options.Transaction().SetReadConcern(readconcern.Snapshot()).SetWriteConcern(writeconcern.Majority()).SetReadPreference(readpref.Primary())
	if err := session.StartTransaction(opts); err != nil {
		return err
	}
	ctx = mongo.NewSessionContext(ctx, session)
	if err := work(ctx); err != nil {
		return err
	}
	return db.call(ctx, session.CommitTransaction)
}
