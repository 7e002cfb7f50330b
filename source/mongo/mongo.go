// Package mongo follows a MongoDB database: a resumable snapshot of its
// collections, then a change stream. It needs MongoDB 6.0 or later, as a replica
// set; one node is enough.
//
// A document's id is "<collection>/<key>", as [ID] gives it. Its body is JSON in
// which numbers stay exact, dates are ISO 8601 strings and ObjectIds are hex strings.
package mongo

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/etl/etl"
)

// Config names a database. One of URL and Client is required.
type Config struct {
	// URL is a connection string, such as "mongodb://user:password@host/shop".
	URL string
	// Client is used instead of a client made from URL. It is never disconnected.
	Client *mongo.Client
	// Database defaults to the one in URL.
	Database string
	// BatchSize limits the documents or changes that one request asks for. By
	// default, a request is sized to return a few megabytes.
	BatchSize int
}

// Source is a MongoDB database as an [etl.Source]. Its feeds serve lookups,
// deletes and lag. It holds connections only while it is in use, and may serve several tasks.
type Source struct {
	cfg Config

	mu     sync.Mutex
	client *mongo.Client // made from the URL, and shared by its users
	users  int
}

// New returns a source. It does not connect.
func New(cfg Config) *Source {
	if cfg.Database == "" {
		cfg.Database = databaseOf(cfg.URL)
	}
	return &Source{cfg: cfg}
}

const srvScheme = "mongodb+srv://"

// databaseOf avoids the driver's parser, which asks DNS about a mongodb+srv URL.
func databaseOf(uri string) string {
	_, rest, _ := strings.Cut(uri, "://")
	rest, _, _ = strings.Cut(rest[strings.LastIndex(rest, "@")+1:], "?") // what comes before an @ may be a password
	_, path, _ := strings.Cut(rest, "/")
	name, _ := url.PathUnescape(path) // Validate refuses an empty name
	return name
}

// String names the database, and nothing else of the URL.
func (s *Source) String() string { return "MongoDB database " + s.cfg.Database }

// Validate checks the configuration without connecting.
func (s *Source) Validate() error {
	c := s.cfg
	if (c.URL == "") == (c.Client == nil) {
		return errors.New("mongo: Config.URL or Config.Client is required, but not both")
	}
	if c.URL != "" && !strings.HasPrefix(c.URL, srvScheme) {
		if _, err := clientOptions(c.URL); err != nil {
			return fmt.Errorf("mongo: %w", err)
		}
	}
	switch {
	case c.Database == "":
		return errors.New("mongo: Config.Database is required when the URL names none, as in mongodb://host/shop")
	case strings.ContainsAny(c.Database, "/\\. \"$\x00") || c.Database == "admin" || c.Database == "config" || c.Database == "local":
		return errors.New("mongo: Config.Database is not the name of a database that can be followed")
	case c.BatchSize < 0:
		return errors.New("mongo: Config.BatchSize must not be negative")
	}
	return nil
}

func clientOptions(uri string) (*options.ClientOptions, error) {
	const form = "it should read like mongodb://user:password@host:27017/database, with any of %:/?#[]@ in the password percent-encoded"
	// The driver would take a part of such a password for a host, and name that in errors.
	if strings.Count(uri, "@") > 1 {
		return nil, etl.Permanent(errors.New("Config.URL has more than one @: " + form))
	}
	// The task retries, so one attempt need not wait the driver's 30 s. The URL can say otherwise.
	opts := options.Client().SetAppName("etl").SetServerSelectionTimeout(5 * time.Second).ApplyURI(uri)
	switch err := opts.Validate(); { // these errors quote no credentials
	case err == nil:
		return opts, nil
	case !errors.Is(err, connstring.ErrInvalidConnString) && !errors.Is(err, connstring.ErrInvalidPercentEncoding):
		return nil, etl.Permanent(fmt.Errorf("Config.URL: %w", err))
	case strings.HasPrefix(uri, srvScheme):
		// A failed DNS query looks the same, and may pass.
		return nil, fmt.Errorf("%w: DNS has no hosts for Config.URL, or it is not valid: %s", etl.ErrUnreachable, form)
	default:
		return nil, etl.Permanent(errors.New("Config.URL is not valid: " + form))
	}
}

// connect returns the database, read on the primary as far as a majority has it. release must be called once.
func (s *Source) connect() (db *mongo.Database, release func(), err error) {
	if err := s.Validate(); err != nil {
		return nil, nil, etl.Permanent(err)
	}
	opts := options.Database().SetReadPreference(readpref.Primary()).SetReadConcern(readconcern.Majority())
	if s.cfg.Client != nil {
		return s.cfg.Client.Database(s.cfg.Database, opts), func() {}, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users == 0 {
		clientOpts, err := clientOptions(s.cfg.URL)
		if err == nil {
			s.client, err = mongo.Connect(clientOpts)
		}
		if err != nil {
			return nil, nil, explain(err)
		}
	}
	s.users++
	return s.client.Database(s.cfg.Database, opts), s.release, nil
}

func (s *Source) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users--; s.users == 0 {
		farewell(s.client.Disconnect)
		s.client = nil
	}
}

// farewell frees something on the server, which would otherwise let it expire.
func farewell(end func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = end(ctx)
}

// Ping checks that the database exists and that its changes can be followed.
func (s *Source) Ping(ctx context.Context) error {
	db, release, err := s.connect()
	if err != nil {
		return err
	}
	defer release()
	return explain(ping(ctx, db))
}

func ping(ctx context.Context, db *mongo.Database) error {
	if _, err := serverTime(ctx, db); err != nil {
		return err
	}
	stream, err := db.Watch(ctx, mongo.Pipeline{}, options.ChangeStream().SetFullDocument(options.WhenAvailable).SetBatchSize(1))
	if err != nil {
		return err
	}
	farewell(stream.Close)
	all, err := readCatalog(ctx, db)
	if err == nil && len(all) == 0 {
		return fmt.Errorf("%w: the database %q has no collections", etl.ErrNotFound, db.Name())
	}
	return err
}

// Head returns a position that a feed's positions reach, in bytewise order, once
// it has given every write made before the call. A feed cannot resume from it.
func (s *Source) Head(ctx context.Context) (etl.Position, error) {
	db, release, err := s.connect()
	if err != nil {
		return nil, err
	}
	defer release()
	now, err := serverTime(ctx, db)
	if err != nil {
		return nil, explain(err)
	}
	return now.head(), nil
}

// serverTime returns the time of the latest write.
func serverTime(ctx context.Context, db *mongo.Database) (clusterTime, error) {
	reply, err := db.RunCommand(ctx, bson.D{{Key: "ping", Value: 1}}).Raw()
	if err != nil {
		return 0, err
	}
	now := timeOf(reply.Lookup("operationTime"))
	if now == 0 {
		return 0, etl.Permanent(errors.New("change streams need a replica set, and this server is not in one: " +
			"start mongod with --replSet NAME and run rs.initiate(); one node is enough"))
	}
	return now, nil
}
