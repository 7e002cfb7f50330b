package mongo

import (
	"context"
	"encoding/hex"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/etl/etl"
)

// lineage ties a position to the history that it was read from.
//
// A resume token is little more than a time, and a server that never had the writes
// before it takes it without complaint. That happens after a restore from a backup,
// and when the URL leads to another deployment. So each position also carries facts
// that only its own history has, and they are checked whenever the stream is opened.
// All but ReplicaSet need no more than the role read.
type lineage struct {
	Database string
	// ReplicaSet is the set's id, if the user may read that.
	ReplicaSet string `json:",omitempty"`
	// LastEvent must be in the oplog, if that reaches back so far. It tells of a backup from before it.
	LastEvent eventStamp `json:",omitzero"`
	// Sample must still exist, unless the oplog shows it go. It tells of a restore
	// from a dump, which gives collections new UUIDs, even if nothing has been written for long.
	Sample sampleCollection `json:",omitzero"`
}

// eventStamp tells an event from those of any other history.
type eventStamp struct {
	Time       clusterTime
	WallMillis int64
}

func stampOf(e *event) eventStamp { return eventStamp{e.time, e.modified.UnixMilli()} }

// sampleCollection is one collection, as it was seen just after Time.
type sampleCollection struct {
	Name, UUID string
	Time       clusterTime
}

func (l *lineage) noteEvent(e *event) {
	isWrite := !e.id.IsZero() || e.replacesCollection()
	if isWrite && e.time > l.LastEvent.Time {
		l.LastEvent = stampOf(e)
	}
}

func historyLost(reason string) error {
	return fmt.Errorf("%w: %s; reset the task to read the database again", etl.ErrHistoryLost, reason)
}

// checkHistory fails with ErrHistoryLost if the server's history does not lead to at. Otherwise it renews at's lineage.
func checkHistory(ctx context.Context, db *database, at *logPoint) error {
	const otherHistory = "the database was restored from a backup, or is another one than the task's state comes from: "
	now, err := db.now(ctx)
	if err != nil {
		return err
	}
	replicaSet, err := replicaSetID(ctx, db)
	if err != nil {
		return err
	}
	if replicaSet != at.ReplicaSet && replicaSet != "" && at.ReplicaSet != "" {
		return historyLost("the task's state comes from another replica set")
	}
	// A token that is of no event may lie just after the latest write.
	if at.Time-1 > now || at.LastEvent.Time > now {
		return historyLost(otherHistory + "its latest write is older than the task's position")
	}
	if lost, err := lostEvent(ctx, db, at.LastEvent); err != nil {
		return err
	} else if lost {
		return historyLost(otherHistory + "it lacks a change that the task has read")
	}
	if lost, err := lostCollection(ctx, db, at.Sample); err != nil {
		return err
	} else if lost {
		return historyLost(otherHistory + fmt.Sprintf("the collection %q is not the one that the task saw", at.Sample.Name))
	}

	if at.LastEvent.Time == 0 && at.Sample.Time == 0 {
		at.LastEvent = recentEvent(ctx, db, now)
	}
	at.ReplicaSet = replicaSet
	at.Sample, err = takeSample(ctx, db, now)
	return err
}

// replicaSetID returns "" if the server will not say.
func replicaSetID(ctx context.Context, db *database) (string, error) {
	reply, err := db.command(ctx, db.admin(), bson.D{{Key: "replSetGetConfig", Value: 1}})
	if id, ok := reply.Lookup("config", "settings", "replicaSetId").ObjectIDOK(); ok {
		return id.Hex(), nil
	}
	if refused(err) {
		return "", nil
	}
	return "", err
}

func lostEvent(ctx context.Context, db *database, stamp eventStamp) (bool, error) {
	if stamp.Time == 0 {
		return false, nil
	}
	return oplogLacks(ctx, db, stamp.Time, stamp.Time, bson.M{}, func(e *event) bool { return stampOf(e) == stamp })
}

func lostCollection(ctx context.Context, db *database, sample sampleCollection) (bool, error) {
	// A sharded cluster gives a collection a new UUID when it moves it.
	if sample.Name == "" || db.sharded {
		return false, nil
	}
	uuid, err := collectionUUID(ctx, db, sample.Name)
	if err != nil || uuid == sample.UUID {
		return false, err
	}
	now, err := db.now(ctx)
	if err != nil {
		return false, err
	}
	filter := bson.M{
		"operationType": bson.M{"$in": bson.A{"drop", "rename"}},
		"$or":           []bson.M{{"ns.coll": sample.Name}, {"to.coll": sample.Name}},
	}
	return oplogLacks(ctx, db, sample.Time, now, filter, func(*event) bool { return true })
}

func takeSample(ctx context.Context, db *database, now clusterTime) (sampleCollection, error) {
	sample := sampleCollection{Time: now}
	catalog, err := readCatalog(ctx, db)
	if err != nil {
		return sample, err
	}
	for _, c := range catalog.scannable(nil, nil) {
		uuid, err := collectionUUID(ctx, db, c.name)
		if err != nil || uuid != "" {
			return sampleCollection{Name: c.name, UUID: uuid, Time: now}, err
		}
	}
	return sample, nil
}

// collectionUUID returns "" for a collection that does not exist.
func collectionUUID(ctx context.Context, db *database, name string) (uuid string, err error) {
	err = db.each(ctx, bson.D{{Key: "listCollections", Value: 1}, {Key: "filter", Value: bson.M{"name": name}}}, func(doc []byte) bool {
		_, data, _ := bson.Raw(doc).Lookup("info", "uuid").BinaryOK()
		uuid = hex.EncodeToString(data)
		return false
	})
	return uuid, err
}

// openSearch opens a stream of the events from a time on that match a filter, with only their times.
func openSearch(ctx context.Context, db *database, from clusterTime, filter bson.M, batchSize int) (*changeStream, error) {
	opts := options.ChangeStream().SetStartAtOperationTime(from.timestamp()).SetMaxAwaitTime(5 * time.Millisecond)
	return openChangeStream(ctx, db, opts, batchSize, bson.M{"$match": filter}, bson.M{"$project": bson.M{"clusterTime": 1, "wallTime": 1}})
}

// oplogLacks reports whether the oplog covers a span of time, and has no wanted event in it.
func oplogLacks(ctx context.Context, db *database, from, through clusterTime, filter bson.M, wanted func(*event) bool) (bool, error) {
	stream, err := openSearch(ctx, db, from, filter, 1)
	if err == nil {
		defer stream.close()
	}
	for err == nil {
		var a answer
		a, err = stream.read(ctx)
		if len(a.events) > 0 && wanted(&a.events[0]) {
			return false, nil
		}
		if a.closed || a.end.through >= through {
			return true, nil
		}
	}
	if hasCode(err, codeHistoryLost) {
		return false, nil
	}
	return false, err
}

// recentEvent finds one of the database's latest events, for a feed that has read none yet.
// A stream only goes forwards, so it tries ever earlier starts. It gives up after
// a short while, or where the oplog begins, and then returns the zero stamp.
func recentEvent(ctx context.Context, db *database, now clusterTime) eventStamp {
	const second, farthest = clusterTime(1 << 32), 1 << 20
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for seconds := clusterTime(1); seconds <= farthest; seconds *= 4 {
		stamp, err := lastOfFirstAnswer(ctx, db, now-seconds*second)
		if err != nil || stamp.Time != 0 {
			return stamp
		}
	}
	return eventStamp{}
}

func lastOfFirstAnswer(ctx context.Context, db *database, from clusterTime) (eventStamp, error) {
	stream, err := openSearch(ctx, db, from, bson.M{"documentKey": bson.M{"$exists": true}}, eventsPerAnswer)
	if err != nil {
		return eventStamp{}, err
	}
	defer stream.close()
	for {
		a, err := stream.read(ctx)
		if len(a.events) > 0 {
			return stampOf(&a.events[len(a.events)-1]), nil
		}
		if err != nil || a.waited || a.closed {
			return eventStamp{}, err
		}
	}
}
