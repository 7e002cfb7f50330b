package sqs_test

import (
	"os"
	"testing"

	"go.uber.org/goleak"

	"github.com/etl/etl/internal/amazon/amazontest"
)

func TestMain(m *testing.M) {
	os.Setenv("AWS_EC2_METADATA_DISABLED", "true") // for the examples too
	amazontest.RunChild(childTask)
	goleak.VerifyTestMain(m)
}
