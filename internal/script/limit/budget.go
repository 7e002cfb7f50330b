// Package limit makes a script's mistake cost its document, and not the process.
//
// goja has no limits of its own, and cannot be interrupted inside a built-in
// function. So each run of a script has a [Budget] of three things:
//
//   - Steps. The rewritten script takes one for each loop round and function call.
//   - Work. Each built-in function whose time depends on its input is wrapped
//     (builtins.go), and pays for the characters or items that it goes through.
//   - Memory. A wrapper reserves what a call will allocate before it is made.
//     What a script gathers little by little is found by measuring (heap.go).
//
// Steps and work are counted, not timed, and only the script's own values are
// measured. So nothing else that the process does can fail a document.
package limit

import (
	"context"
	"fmt"
	"runtime/metrics"

	"github.com/dop251/goja"

	"github.com/etl/etl/internal/script/engine"
)

// Each limit has a base, and grows with the bytes of JSON that the run has read.
const (
	baseSteps    = 3_000_000
	stepsPerByte = 32

	baseWork    = 1 << 29
	workPerByte = 4 << 10

	baseMemory    = 128 << 20
	memoryPerByte = 4
	// scratchPerByte is what one call may use on top of that, as split does for a document's long text.
	scratchPerByte = 16

	baseOutput    = 64 << 20
	outputPerByte = 64

	// BaseValueBytes is the largest value in a row, unless the documents are larger still.
	BaseValueBytes = 16 << 20
	baseCharacters = 2 * BaseValueBytes
	maxBigIntBits  = 1 << 20
)

// The work of going through one thing of each kind. A unit is a few nanoseconds.
const (
	WorkPerCharacter = 1
	WorkPerItem      = 8
	WorkPerProperty  = 32
	WorkPerStep      = 256

	// checkEvery is how much work passes between two checks of the limits and of the context.
	checkEvery = 1024 * WorkPerStep
)

// Budget holds what is left for one run of a script. Its methods abort the script at a limit.
type Budget struct {
	vm  *engine.VM
	ctx context.Context

	input, output int64
	steps, work   int64 // used so far
	// untilCheck counts down with all work and steps, and faster while large values are made.
	untilCheck int64
	// mostArguments is the longest list of arguments that has been paid for.
	mostArguments int
	// granted is memory that does not count against the script.
	granted int64

	// live is the memory that the script held when the process had allocated
	// allocatedThen bytes in all. Both are 0 until the run's first check.
	live, allocatedThen int64
	allocated           [1]metrics.Sample

	// held are values that a built-in has gathered where measuring cannot see them.
	held []goja.Value
	// filling is the last Map or Set that was added to, whose constructor may not have returned it yet.
	filling goja.Value
}

// NewBudget returns the budget of the scripts that run on vm.
func NewBudget(vm *engine.VM) *Budget {
	b := &Budget{vm: vm}
	b.allocated[0].Name = "/gc/heap/allocs:bytes"
	b.Begin(context.Background(), 0)
	return b
}

// Begin starts a run over so many bytes of input. The script is aborted soon after ctx ends.
func (b *Budget) Begin(ctx context.Context, input int) {
	clear(b.held)
	b.ctx, b.held, b.filling = ctx, b.held[:0], nil
	b.input, b.output, b.steps, b.work = int64(input), 0, 0, 0
	b.untilCheck, b.mostArguments = checkEvery, 0
	b.granted, b.live, b.allocatedThen = 0, 0, 0
}

// AddInput raises the limits for a document that the script has loaded.
func (b *Budget) AddInput(bytes int) { b.input += int64(bytes) }

// Grant raises the memory limit, for a part of a document that the script has opened.
func (b *Budget) Grant(bytes int) { b.granted += int64(bytes) }

// Heavy reports whether the run may have left so much in the VM that the VM is better dropped.
func (b *Budget) Heavy() bool { return b.input > 4<<20 || b.live > 16<<20 }

// Step takes one step.
func (b *Budget) Step() {
	b.steps++
	b.untilCheck -= WorkPerStep
	if b.untilCheck < 0 {
		b.check(0)
	}
}

// Steps takes many steps at once.
func (b *Budget) Steps(count int) {
	b.steps += int64(count)
	b.hurry(int64(count)*WorkPerStep, 0)
}

// Spend pays for going through count things that each take so much work.
func (b *Budget) Spend(count, each int) {
	work := int64(count) * int64(each)
	b.work += work
	b.hurry(work, 0)
}

// Reserve makes sure that there is memory for count more things of so many bytes each.
func (b *Budget) Reserve(count, each int) {
	bytes := int64(count) * int64(each)
	b.hurry(bytes/8, bytes)
}

// hurry brings the next check closer. If that is now, it also asks for wanted bytes.
func (b *Budget) hurry(work, wanted int64) {
	b.untilCheck -= work
	if b.untilCheck < 0 {
		b.check(wanted)
	}
}

func (b *Budget) check(wanted int64) {
	b.untilCheck = checkEvery
	b.vm.Check(b.ctx.Err())
	maxSteps, maxWork := baseSteps+b.input*stepsPerByte, baseWork+b.input*workPerByte
	if b.steps > maxSteps {
		b.abort("the script used up its budget of %d steps: is there an endless loop?", maxSteps)
	}
	if b.work > maxWork {
		b.abort("the script used up its budget of %d units of work in built-in functions: is there an endless loop, or a huge array?", maxWork)
	}
	b.checkMemory(wanted)
}

// checkMemory measures the script's memory, but only if the whole process has
// allocated enough since the last time for the script to be well over its limit.
func (b *Budget) checkMemory(wanted int64) {
	limit := baseMemory + b.input*memoryPerByte + b.granted
	withScratch := limit + b.input*scratchPerByte
	now := b.processAllocated()
	if b.allocatedThen == 0 {
		b.allocatedThen = now
	}
	atMost := b.live + now - b.allocatedThen + wanted
	if atMost <= limit+baseMemory/4 && wanted <= limit {
		return
	}
	if wanted <= withScratch {
		b.live = measure(limit, b.vm.Runtime, &b.held, &b.filling)
		b.allocatedThen = b.processAllocated()
	}
	if b.live > limit || b.live+wanted > withScratch {
		b.abort("the script used up its budget of %d MiB of memory", limit>>20)
	}
}

func (b *Budget) processAllocated() int64 {
	metrics.Read(b.allocated[:])
	return int64(b.allocated[0].Value.Uint64())
}

func (b *Budget) abort(format string, args ...any) { b.vm.Abort(fmt.Errorf(format, args...)) }

// Output counts bytes of rows and of log lines.
func (b *Budget) Output(bytes int) {
	b.output += int64(bytes)
	limit := baseOutput + b.input*outputPerByte
	if b.output > limit {
		b.abort("the script wrote more than %d MiB for one document", limit>>20)
	}
}

// CheckValue refuses a value of so many bytes in a row.
func (b *Budget) CheckValue(column string, bytes int) {
	limit := b.maxValueBytes()
	if int64(bytes) > limit {
		b.abort("the value of %q is larger than %d MiB", column, limit>>20)
	}
}

func (b *Budget) maxValueBytes() int64 { return max(BaseValueBytes, 2*b.input) }

func (b *Budget) maxCharacters() int64 { return baseCharacters + 2*b.input }

// Append pays for more characters of a string that a built-in is writing, and adds them to its length.
func (b *Budget) Append(length *int, more int) {
	*length += more
	if int64(*length) > b.maxCharacters() {
		b.checkString(int64(*length))
	}
	b.Spend(more, WorkPerCharacter)
}

// checkString refuses a string that is too long, and otherwise reserves its memory.
func (b *Budget) checkString(characters int64) {
	if characters > b.maxCharacters() {
		b.abort("a string is over the budget of %d characters, and no value in a row may be larger than %d MiB",
			b.maxCharacters(), b.maxValueBytes()>>20)
	}
	b.Reserve(int(characters), 1)
}
