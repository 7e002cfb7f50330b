// Package projecttest holds the tests of the project as a whole: what its module
// requires, what its packages link, and whether the manual's code compiles.
package projecttest
