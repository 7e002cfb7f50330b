//go:build !(integration && unix)

package pgstate_test

import (
	"testing"

	"github.com/etl/etl/internal/leakcheck"
)

func TestMain(m *testing.M) { leakcheck.Main(m) }
