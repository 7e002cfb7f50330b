//go:build integration

package s3_test

import (
	"net/http"
	"testing"

	"github.com/etl/etl/internal/amazon/amazontest"
	"github.com/etl/etl/internal/testenv"
)

func newMinIO(t testing.TB) http.Handler { return amazontest.Proxy(t, testenv.StartMinIO(t)) }

func TestDestinationOnMinIO(t *testing.T) { testDestination(t, newMinIO(t)) }
