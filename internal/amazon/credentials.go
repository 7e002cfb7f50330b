package amazon

import (
	"context"
	"errors"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
)

// StaticKeys keeps keys in a closure, where no formatting verb or encoder can reach them.
func StaticKeys(accessKey, secretKey, sessionToken string) aws.CredentialsProviderFunc {
	return credentials.NewStaticCredentialsProvider(accessKey, secretKey, sessionToken).Retrieve
}

// WrapCredentials makes a provider's failures recognisable to [Explain].
func WrapCredentials(provider aws.CredentialsProvider) aws.CredentialsProvider {
	if provider == nil {
		return nil
	}
	return &wrappedProvider{provider}
}

type wrappedProvider struct{ provider aws.CredentialsProvider }

func (w *wrappedProvider) Retrieve(ctx context.Context) (aws.Credentials, error) {
	keys, err := w.provider.Retrieve(ctx)
	switch {
	case err == nil || ctx.Err() != nil:
		return keys, err
	case errors.As(err, new(*processcreds.ProviderError)):
		// The SDK's message may quote all that the program printed.
		return keys, credentialsError("credential_process failed, or printed something unreadable")
	}
	return keys, credentialsError(err.Error())
}

type credentialsError string

func (e credentialsError) Error() string { return "no AWS credentials: " + string(e) }
