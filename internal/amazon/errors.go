package amazon

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/cenkalti/backoff/v5"

	"github.com/etl/etl"
)

// How often a request is made before its failure goes to the task. Ten tries span about six seconds.
const (
	Tries     = 10
	PingTries = 3
)

// Retry calls try until it succeeds, fails in a way that will not pass soon, or
// has had its tries, each of which may take as long as timeout. The error still
// has to go through [Explain].
//
// It stands in for the SDK's retryer, which sees neither the failed entries of
// a batch nor a broken download, and whose quota runs out under steady faults.
func Retry[T any](ctx context.Context, tries uint, timeout time.Duration, try func(context.Context) (T, error)) (T, error) {
	pause := &backoff.ExponentialBackOff{
		InitialInterval: 20 * time.Millisecond, MaxInterval: 2 * time.Second, Multiplier: 2, RandomizationFactor: 0.5,
	}
	return backoff.Retry(ctx, func() (T, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		result, err := try(ctx)
		if err != nil && !Transient(err) {
			err = backoff.Permanent(err)
		}
		return result, err
	}, backoff.WithBackOff(pause), backoff.WithMaxTries(tries))
}

// Code returns the service's name for an error, or "" if the service did not give one.
func Code(err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return strings.TrimPrefix(api.ErrorCode(), "AWS.SimpleQueueService.")
	}
	return ""
}

// Status returns the HTTP status behind an error, or 0 if there was no reply.
func Status(err error) int {
	if reply, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && reply.Response != nil && reply.Response.Response != nil {
		return reply.HTTPStatusCode()
	}
	return 0
}

// Again marks an error as worth another try, whatever its status.
func Again(err error) error { return again{err} }

type again struct{ error }

func (e again) Unwrap() error { return e.error }

// Transient reports whether the same request may succeed in a moment.
func Transient(err error) bool {
	if errors.As(err, new(again)) {
		return true
	}
	if errors.As(err, new(noCredentials)) || etl.IsPermanent(err) {
		return false
	}
	code := Code(err)
	if _, throttled := retry.DefaultThrottleErrorCodes[code]; throttled {
		return true
	}
	switch code {
	case "RequestTimeout", "RequestTimeTooSkewed", "RequestExpired", "BadDigest", "IncompleteBody", "OperationAborted",
		"ConditionalRequestConflict", "KmsThrottled", "KMS.ThrottlingException", "QueueDeletedRecently":
		return true
	}
	status := Status(err)
	return status < 300 || status == http.StatusRequestTimeout || status == http.StatusTooManyRequests ||
		status >= 500 && status != http.StatusNotImplemented
}

// Explain prepares an error of the SDK for the task: it matches etl.ErrDenied,
// ErrNotFound or ErrUnreachable where one applies, is permanent if the service
// would say the same again, and holds no secret.
func Explain(err error) error {
	if err == nil || errors.Is(err, context.Canceled) || etl.IsPermanent(err) {
		return err
	}
	if cause, ok := errors.AsType[noCredentials](err); ok {
		return fmt.Errorf("%w: %w", etl.ErrDenied, cause)
	}
	code, status := Code(err), Status(err)
	switch code {
	case "ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired":
		return fmt.Errorf("%w: the credentials have expired (%s)", etl.ErrDenied, code)
	case "SignatureDoesNotMatch", "InvalidSignatureException", "IncompleteSignature", "InvalidAccessKeyId", "InvalidSecurity",
		"InvalidClientTokenId", "UnrecognizedClientException", "InvalidToken", "InvalidTokenId", "MissingAuthenticationToken":
		// The service's message may quote the request as it was signed, session token and all.
		return etl.Permanent(fmt.Errorf("%w: the credentials are wrong (%s)", etl.ErrDenied, code))
	}
	switch {
	case errors.As(err, new(*smithyhttp.RequestSendError)), errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%w: %w", etl.ErrUnreachable, err)
	case NoQueue(err), code == "NoSuchBucket":
		return etl.Permanent(fmt.Errorf("%w: %w", etl.ErrNotFound, err))
	case Transient(err):
		return err
	case status == http.StatusUnauthorized, status == http.StatusForbidden, strings.Contains(code, "AccessDenied"):
		return etl.Permanent(fmt.Errorf("%w: %w", etl.ErrDenied, err))
	case status == http.StatusNotFound:
		return etl.Permanent(fmt.Errorf("%w: %w", etl.ErrNotFound, err))
	}
	return etl.Permanent(err)
}

// NoQueue reports whether SQS said that a queue does not exist, for which it has two names.
func NoQueue(err error) bool {
	code := Code(err)
	return code == "QueueDoesNotExist" || code == "NonExistentQueue"
}

// Guard makes a provider's failures recognisable to [Explain].
func Guard(provider aws.CredentialsProvider) aws.CredentialsProvider {
	if provider == nil {
		return nil
	}
	return &guarded{provider}
}

type guarded struct{ provider aws.CredentialsProvider }

func (g *guarded) Retrieve(ctx context.Context) (aws.Credentials, error) {
	keys, err := g.provider.Retrieve(ctx)
	switch {
	case err == nil || ctx.Err() != nil:
		return keys, err
	case errors.As(err, new(*processcreds.ProviderError)):
		// The SDK's message may quote all that the program printed.
		return keys, noCredentials("credential_process failed, or printed something unreadable")
	}
	return keys, noCredentials(err.Error())
}

type noCredentials string

func (e noCredentials) Error() string { return "no AWS credentials: " + string(e) }
