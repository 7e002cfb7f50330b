// Package rest is an Iceberg REST catalog for package iceberg, such as Apache Polaris, Lakekeeper or Nessie.
package rest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/apache/iceberg-go/catalog"
	icerest "github.com/apache/iceberg-go/catalog/rest"

	"github.com/etl/etl"
)

// Config sets up a [Catalog]. Only URL is required. Printing it shows no secret.
type Config struct {
	// URL is the address that comes before /v1. Its query may give the warehouse, as ?warehouse=NAME.
	URL string
	// Warehouse chooses among the catalogs of one server.
	Warehouse string
	// Token is sent as a bearer token.
	Token string
	// Credential is an OAuth client's "id:secret", with which tokens are fetched and renewed.
	Credential string
	// Scope is what such a token is asked for. The default is "catalog".
	Scope string
	// TokenURL is where it is asked for, if not at the catalog's own /v1/oauth/tokens.
	TokenURL string
}

// Format implements [fmt.Formatter].
func (c Config) Format(f fmt.State, _ rune) { fmt.Fprintf(f, "rest.Config{%s}", c.address()) }

// address returns the URL without any part that may be a secret.
func (c Config) address() string {
	u, err := url.Parse(c.URL)
	if err != nil || u.Host == "" {
		return "(an invalid URL)"
	}
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath}).String()
}

// Catalog is an iceberg.Catalog.
type Catalog struct {
	cfg       Config
	transport *http.Transport
	client    atomic.Pointer[icerest.Catalog] // nil until first use
}

// New returns a catalog. It connects on first use.
func New(cfg Config) *Catalog {
	return &Catalog{cfg: cfg, transport: &http.Transport{Proxy: http.ProxyFromEnvironment}}
}

// String returns the catalog's address.
func (c *Catalog) String() string { return c.cfg.address() }

// GoString keeps the secrets out of %#v too.
func (c *Catalog) GoString() string { return c.String() }

// Validate reports the first fault in the configuration. It never quotes a URL, which may hold a password.
func (c *Catalog) Validate() error {
	switch cfg := c.cfg; {
	case !isPlainURL(cfg.URL, "warehouse"):
		return errors.New("rest: Config.URL must be an http:// or https:// URL without a user or password, and with no query but warehouse")
	case cfg.TokenURL != "" && !isPlainURL(cfg.TokenURL, ""):
		return errors.New("rest: Config.TokenURL must be an http:// or https:// URL without a user, password or query")
	case cfg.Token != "" && cfg.Credential != "":
		return errors.New("rest: Config.Token excludes Config.Credential")
	case cfg.Credential == "" && (cfg.Scope != "" || cfg.TokenURL != ""):
		return errors.New("rest: Config.Scope and Config.TokenURL need Config.Credential")
	case strings.ContainsAny(cfg.Token, "\r\n"):
		return errors.New("rest: Config.Token has a line break")
	}
	return nil
}

func isPlainURL(text, allowedParameter string) bool {
	u, err := url.Parse(text)
	if err != nil {
		return false
	}
	query, err := url.ParseQuery(u.RawQuery)
	delete(query, allowedParameter)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" && u.User == nil && len(query) == 0
}

// Do implements iceberg.Catalog.
func (c *Catalog) Do(ctx context.Context, call func(context.Context, catalog.Catalog) error) error {
	client := c.client.Load()
	if client == nil {
		if err := c.Validate(); err != nil {
			return etl.Permanent(err)
		}
		var err error
		if client, err = c.connect(ctx); err != nil {
			return c.explain(err)
		}
		c.client.Store(client)
	}
	return c.explain(call(ctx, client))
}

func (c *Catalog) connect(ctx context.Context) (*icerest.Catalog, error) {
	u, _ := url.Parse(c.cfg.URL)
	options := []icerest.Option{
		icerest.WithCustomTransport(noRedirects{c.transport}),
		icerest.WithWarehouseLocation(cmp.Or(c.cfg.Warehouse, u.Query().Get("warehouse"))),
		icerest.WithOAuthToken(c.cfg.Token),
		icerest.WithCredential(c.cfg.Credential),
		icerest.WithScope(c.cfg.Scope),
		// The destination has its own credentials, so the catalog is not asked to hand out any.
		icerest.WithHeaders(map[string]string{"X-Iceberg-Access-Delegation": ""}),
	}
	if c.cfg.TokenURL != "" {
		tokenURL, _ := url.Parse(c.cfg.TokenURL)
		options = append(options, icerest.WithAuthURI(tokenURL))
	}
	return icerest.NewCatalog(ctx, "rest", c.cfg.address(), options...)
}

// CloseIdleConnections implements parquet.IdleCloser.
func (c *Catalog) CloseIdleConnections() { c.transport.CloseIdleConnections() }

// noRedirects is needed because iceberg-go would send the token along, to whichever host.
type noRedirects struct{ next http.RoundTripper }

var errRedirect = errors.New("the server answers with a redirect: set Config.URL to the catalog's own address")

func (t noRedirects) RoundTrip(request *http.Request) (*http.Response, error) {
	reply, err := t.next.RoundTrip(request)
	if err == nil && reply.StatusCode/100 == 3 {
		return nil, errors.Join(errRedirect, reply.Body.Close())
	}
	return reply, err
}

// explain prepares an error for the task. A server may quote the credentials
// that it refuses, so such an error keeps none of the server's words.
func (c *Catalog) explain(err error) error {
	switch {
	case err == nil, errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, errRedirect):
		return etl.Permanent(errRedirect)
	case errors.Is(err, icerest.ErrOAuthError) && strings.Contains(err.Error(), `: Post "`):
		// iceberg-go keeps only the text of a failure to reach the server for tokens.
		return fmt.Errorf("%w: the request for a token got no answer", etl.ErrUnreachable)
	case errors.Is(err, icerest.ErrOAuthError):
		return fmt.Errorf("%w: no token was given for Config.Credential", etl.ErrDenied)
	case errors.Is(err, icerest.ErrUnauthorized), errors.Is(err, icerest.ErrAuthorizationExpired):
		// The next call starts afresh, with a new token if it can get one.
		c.client.Store(nil)
		return fmt.Errorf("%w: the token is missing, wrong or expired", etl.ErrDenied)
	case errors.Is(err, icerest.ErrForbidden):
		return etl.Permanent(fmt.Errorf("%w: the credentials need the rights to create, read and change tables in the namespace", etl.ErrDenied))
	}
	text := err.Error()
	secret := c.cfg.Token + c.cfg.Credential[strings.Index(c.cfg.Credential, ":")+1:]
	if secret != "" {
		text = strings.NewReplacer(secret, "[secret]", url.QueryEscape(secret), "[secret]").Replace(text)
	}
	if errors.As(err, new(*url.Error)) || errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w: %s", etl.ErrUnreachable, text)
	}
	return errors.New(text)
}
