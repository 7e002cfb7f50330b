// Package mongo follows a MongoDB database: a resumable snapshot of its
// collections, then a change stream. It needs MongoDB 6.0 or later, as a replica
// set, for which one node is enough, or as a sharded cluster.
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

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/cdc"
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
	cfg     Config
	timeout time.Duration // of one request

	mu     sync.Mutex
	client *mongo.Client // made from the URL, and shared by its users
	users  int
}

// New returns a source. It does not connect.
func New(cfg Config) *Source {
	if cfg.Database == "" {
		cfg.Database = databaseOf(cfg.URL)
	}
	return &Source{cfg: cfg, timeout: requestTimeout}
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
	// The example has no password in it, which a program that prints the error would hide.
	const form = "it should read like mongodb://HOST/DATABASE, with USER:PASSWORD@ before the host if needed, and any of %:/?#[]@ in those percent-encoded"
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

// connect returns the database, which must be closed. It sends nothing to the server yet.
func (s *Source) connect() (*database, error) {
	if err := s.Validate(); err != nil {
		return nil, etl.Permanent(err)
	}
	client, release := s.cfg.Client, func() {}
	if client == nil {
		var err error
		if client, err = s.acquire(); err != nil {
			return nil, explain(err)
		}
		release = s.release
	}
	opts := options.Database().SetReadPreference(readpref.Primary()).SetReadConcern(readconcern.Majority())
	return &database{Database: client.Database(s.cfg.Database, opts), timeout: s.timeout, heartbeat: func() {}, close: release}, nil
}

// acquire returns the shared client, and makes it for the first user.
func (s *Source) acquire() (*mongo.Client, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users == 0 {
		opts, err := clientOptions(s.cfg.URL)
		if err != nil {
			return nil, err
		}
		if s.client, err = mongo.Connect(opts); err != nil {
			return nil, err
		}
	}
	s.users++
	return s.client, nil
}

func (s *Source) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users--
	if s.users == 0 {
		closeQuickly(s.client.Disconnect)
		s.client = nil
	}
}

// Ping checks that the database exists and that its changes can be followed.
func (s *Source) Ping(ctx context.Context) error {
	db, err := s.connect()
	if err != nil {
		return err
	}
	defer db.close()
	return explain(ping(ctx, db))
}

func ping(ctx context.Context, db *database) error {
	if _, err := db.now(ctx); err != nil {
		return err
	}
	if err := db.tryChangeStream(ctx); err != nil {
		return err
	}
	catalog, err := readCatalog(ctx, db)
	if err == nil && len(catalog) == 0 {
		return fmt.Errorf("%w: the database %q has no collections", etl.ErrNotFound, db.Name())
	}
	return err
}

// Head returns a position that a feed's positions reach, in bytewise order, once
// it has given every write made before the call. A feed cannot resume from it.
func (s *Source) Head(ctx context.Context) (etl.Position, error) {
	db, err := s.connect()
	if err != nil {
		return nil, err
	}
	defer db.close()
	now, err := db.now(ctx)
	if err != nil {
		return nil, explain(err)
	}
	return cdc.Head(cdc.Offset(now)), nil
}
