// Package amazon holds what the S3 and SQS sinks share: how a client is set
// up, how long a request is tried, and how its errors are reported.
package amazon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/smithy-go/logging"

	"github.com/etl/etl"
)

// Settings are the connection fields of a sink's Config.
type Settings struct {
	Region, Endpoint string
	Credentials      aws.CredentialsProviderFunc
}

// Validate checks the settings. ownClient says that the caller also gave a client.
func (s Settings) Validate(ownClient bool) error {
	if ownClient && (s.Region != "" || s.Endpoint != "" || s.Credentials != nil) {
		return errors.New("Config.Client excludes Region, Endpoint and Credentials: set them on the client")
	}
	return CheckURL("Config.Endpoint", s.Endpoint)
}

// CheckURL accepts "" and plain HTTP addresses. It never quotes the text, which may hold a password.
func CheckURL(field, text string) error {
	if text == "" {
		return nil
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || u.RawQuery != "" {
		return fmt.Errorf("%s must be an http:// or https:// URL without a user, password or query", field)
	}
	return nil
}

// Load fills in the settings from the SDK's default chain. The result has a
// pool of its own for that many connections, which closeIdle empties.
func (s Settings) Load(ctx context.Context, connections int) (cfg aws.Config, closeIdle func(), err error) {
	// The chain fetches credentials in the background, where no context ends a
	// request, and makes every later caller wait for that same request.
	chainClient := awshttp.NewBuildableClient().WithTimeout(30 * time.Second)
	options := []func(*config.LoadOptions) error{
		config.WithRegion(s.Region), config.WithHTTPClient(chainClient), config.WithLogger(logging.Nop{}),
	}
	if s.Credentials != nil {
		options = append(options, config.WithCredentialsProvider(s.Credentials))
	}
	cfg, err = config.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return cfg, nil, etl.Permanent(fmt.Errorf("AWS settings: %w", err))
	}
	// The SDK's client has taken up AWS_CA_BUNDLE by now, but it keeps only ten
	// idle connections and cannot close them.
	transport := cfg.HTTPClient.(*awshttp.BuildableClient).GetTransport()
	transport.MaxIdleConns = connections
	transport.MaxIdleConnsPerHost = connections
	// Cancelling a request leaves an HTTP/2 connection open, so pings must find a dead one.
	transport.HTTP2 = &http.HTTP2Config{SendPingTimeout: 15 * time.Second}
	cfg.HTTPClient = &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return cfg, transport.CloseIdleConnections, nil
}

// SetEndpoint corrects a client's region and endpoint. Load leaves Endpoint out,
// because the chain would also send its own requests for a role there.
func (s Settings) SetEndpoint(region *string, endpoint **string) error {
	if s.Endpoint != "" {
		*endpoint = &s.Endpoint
	}
	if *region == "" && *endpoint == nil {
		return etl.Permanent(errors.New("no AWS region: set Config.Region or AWS_REGION"))
	}
	*region = cmp.Or(*region, "us-east-1") // Hosts other than Amazon's rarely care.
	return nil
}
