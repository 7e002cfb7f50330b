// Package s3 is a destination for package parquet on Amazon S3, or on a host
// that is compatible with it and has conditional writes.
//
// A commit's files are uploaded below _etl/staged and copied into place by the
// server once the commit is recorded, so every table mode stays exactly once.
package s3

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/etl/etl"
	"github.com/etl/etl/internal/amazon"
	"github.com/etl/etl/sink/parquet"
)

// Config sets up a [Destination]. Only Bucket is required: the region, endpoint
// and credentials default to the AWS SDK's chain. Printing it shows no secret.
type Config struct {
	// Bucket must exist.
	Bucket string
	// Prefix is the folder that holds the tables, such as "lake/sales".
	Prefix string

	Region string
	// Endpoint is the URL of a host other than Amazon's.
	Endpoint string
	// Credentials is [StaticKeys], or the Retrieve method of any provider.
	Credentials aws.CredentialsProviderFunc
	// Client, if set, replaces the three fields above. The destination does its
	// own retries and checksums.
	Client *awss3.Client
	// PathStyle puts the bucket in the URL's path instead of its host name.
	PathStyle bool

	// StorageClass is that of the Parquet files, such as "STANDARD_IA". Staged
	// files and bookkeeping keep the bucket's default.
	StorageClass string
	// Encryption is "AES256", "aws:kms" or "aws:kms:dsse". The default is
	// "aws:kms" if KMSKeyID or BucketKey is set, and else the bucket's own.
	Encryption string
	KMSKeyID   string
	// BucketKey asks for an S3 Bucket Key, which saves calls to KMS.
	BucketKey bool

	// PartSize is the size above which a file is uploaded in parts, several at
	// once. The default is 16 MiB, and the least is 5 MiB.
	PartSize int
}

// The limits of S3.
const (
	maxKeyLen   = 1024
	minPartSize = 5 << 20
	maxCopySize = 5 << 30
)

// concurrency is the number of requests that one call has in flight.
const concurrency = 32

// transferTimeout limits one try of a request, which may share a thin line with dozens of others.
const transferTimeout = 15 * time.Minute

// StaticKeys returns fixed credentials. sessionToken may be empty.
func StaticKeys(accessKey, secretKey, sessionToken string) aws.CredentialsProviderFunc {
	return amazon.StaticKeys(accessKey, secretKey, sessionToken)
}

// Destination is a [parquet.Destination] in a bucket.
type Destination struct {
	cfg    Config
	policy amazon.Policy
	// conditional is set once the host has been seen to honour conditional writes.
	conditional atomic.Bool

	mu     sync.Mutex
	bucket *bucket // nil until first use
}

// New returns a destination. It connects on first use.
func New(cfg Config) *Destination {
	cfg.Prefix = strings.Trim(cfg.Prefix, "/")
	if cfg.PartSize == 0 {
		cfg.PartSize = 16 << 20
	}
	if cfg.Encryption == "" && (cfg.KMSKeyID != "" || cfg.BucketKey) {
		cfg.Encryption = string(types.ServerSideEncryptionAwsKms)
	}
	return &Destination{cfg: cfg, policy: amazon.NewPolicy(transferTimeout)}
}

// String returns the destination as s3://bucket/prefix.
func (d *Destination) String() string { return "s3://" + path.Join(d.cfg.Bucket, d.cfg.Prefix) }

// MaxPath returns the length in bytes of the longest path that fits a key after the prefix.
func (d *Destination) MaxPath() int { return maxKeyLen - len(d.key("")) }

func (d *Destination) key(name string) string {
	if d.cfg.Prefix == "" {
		return name
	}
	return d.cfg.Prefix + "/" + name
}

func (c *Config) settings() amazon.Settings {
	return amazon.Settings{Region: c.Region, Endpoint: c.Endpoint, Credentials: c.Credentials}
}

// Validate checks the configuration without connecting.
func (d *Destination) Validate() error {
	if err := d.cfg.validate(); err != nil {
		return fmt.Errorf("s3: %w", err)
	}
	return nil
}

func (c *Config) validate() error {
	switch {
	case c.Bucket == "" || strings.ContainsAny(c.Bucket, "/:@?# "):
		return errors.New("Config.Bucket must be the name of a bucket, with any folder in Config.Prefix")
	case c.Prefix != "" && !validPath(c.Prefix):
		return fmt.Errorf(`Config.Prefix %q must be UTF-8 with no empty, "." or ".." part`, c.Prefix)
	case strings.ContainsFunc(c.Prefix, notInXML):
		return fmt.Errorf("Config.Prefix %+q has a character that S3 cannot put in its replies", c.Prefix)
	case len(c.Prefix) > maxKeyLen/2:
		return fmt.Errorf("Config.Prefix is longer than %d bytes", maxKeyLen/2)
	case c.PartSize < minPartSize:
		return errors.New("Config.PartSize is below 5 MiB")
	case c.StorageClass == string(types.StorageClassGlacier) || c.StorageClass == string(types.StorageClassDeepArchive):
		return fmt.Errorf("Config.StorageClass %s cannot be read back, and tables must be: use GLACIER_IR", c.StorageClass)
	case c.StorageClass != strings.ToUpper(c.StorageClass):
		return fmt.Errorf("Config.StorageClass %q must be in upper case", c.StorageClass)
	case !slices.Contains([]string{"", "AES256", "aws:kms", "aws:kms:dsse"}, c.Encryption):
		return fmt.Errorf("Config.Encryption %q is not AES256, aws:kms or aws:kms:dsse", c.Encryption)
	case c.Encryption == "AES256" && (c.KMSKeyID != "" || c.BucketKey):
		return errors.New("Config.KMSKeyID and Config.BucketKey do not go with Encryption AES256")
	}
	return c.settings().Validate(c.Client != nil)
}

func validPath(name string) bool { return fs.ValidPath(name) && name != "." }

// notInXML reports whether XML 1.0 forbids a character.
func notInXML(r rune) bool { return r < ' ' && r != '\t' && r != '\n' || r == 0xFFFE || r == 0xFFFF }

// connect returns the bucket, and sets up its client on first use.
func (d *Destination) connect(ctx context.Context) (*bucket, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.bucket != nil {
		return d.bucket, nil
	}
	if err := d.cfg.validate(); err != nil {
		return nil, etl.Permanent(err)
	}
	client, policy := d.cfg.Client, d.policy
	if client == nil {
		cfg, closeIdle, err := d.cfg.settings().Load(ctx, 2*concurrency)
		if err != nil {
			return nil, err
		}
		client = awss3.NewFromConfig(cfg)
		policy.CloseIdle = closeIdle
	}
	o := client.Options()
	if err := d.cfg.settings().SetEndpoint(&o.Region, &o.BaseEndpoint); err != nil {
		return nil, err
	}
	o.Retryer = aws.NopRetryer{}
	o.Credentials = amazon.WrapCredentials(o.Credentials)
	o.HTTPClient = amazon.WatchProgress(o.HTTPClient)
	o.UsePathStyle = o.UsePathStyle || d.cfg.PathStyle
	// Over TLS the SDK's default checksum travels in a trailer, which some hosts
	// store as part of the object. Content-MD5 protects uploads on all of them.
	o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
	o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	o.ContinueHeaderThresholdBytes = -1 // This saves a round trip for each large file.
	d.bucket = &bucket{Config: &d.cfg, client: awss3.New(o), policy: policy}
	return d.bucket, nil
}

// withKey runs an operation on the key of one of the destination's paths, and names the path in the error.
func (d *Destination) withKey(ctx context.Context, name string, do func(b *bucket, key string) error) error {
	b, err := d.connect(ctx)
	switch {
	case err != nil:
	case name != "" && !validPath(name):
		err = etl.Permanent(errors.New(`a path must be UTF-8 with no empty, "." or ".." part`))
	case len(name) > d.MaxPath():
		err = etl.Permanent(fmt.Errorf("%w: the key has %d bytes, and S3's limit is %d", parquet.ErrPathTooLong, len(d.key(name)), maxKeyLen))
	default:
		err = do(b, d.key(name))
	}
	if err != nil {
		return fmt.Errorf("%s/%s: %w", d, name, err)
	}
	return nil
}

// CloseIdleConnections frees the connections that the destination keeps for
// reuse, which otherwise end after 90 seconds. It leaves [Config.Client] alone.
func (d *Destination) CloseIdleConnections() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.bucket != nil {
		d.bucket.policy.CloseIdle()
	}
}
