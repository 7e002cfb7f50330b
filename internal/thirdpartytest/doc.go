// Package thirdpartytest holds the tests that need a module which the library
// itself does not: a browser driver, OpenTelemetry's SDK and another S3 server.
// It is a module of its own, which keeps those out of the go.mod of every user.
//
// Run them with "go test -tags integration ./..." in this folder. After a change
// to the root's go.mod, run "go mod tidy" here too.
package thirdpartytest
