// Package backtrack tells how much work a regular expression will take, before it runs.
//
// goja's regular expressions backtrack, and cannot be interrupted: /^(\w+\s?)*$/
// needs years to reject one sentence. This package parses a pattern with the parser
// that goja uses, and offers two answers. [Pattern.Bound] is a quick upper bound from
// the pattern's form. Where that is too high, [Pattern.Rehearse] tries the match
// in the same order as goja, counts its moves and can give up. Only the count is
// used; the script's result always comes from goja.
package backtrack

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/dlclark/regexp2/v2/syntax"
)

// The reasons for which a rehearsal ends early.
var (
	ErrStopped = errors.New("the rehearsal was stopped")
	ErrStack   = errors.New("a regular expression needs too large a backtracking stack")
)

const (
	// MovesPerReport is how many moves a rehearsal makes between two calls of its proceed function.
	MovesPerReport = 1024
	// maxDepth bounds Go's stack. goja's own limit on repeated groups is reached sooner.
	maxDepth = 400_000
	// continued stands in a Text for the second half of a character that takes two code units.
	continued = -1
)

// Text is a string as a pattern sees it, with an item for each UTF-16 code unit.
type Text []rune

// NewText converts the string whose code units at gives. With the flag u, unicode is set.
func NewText(length int, at func(int) uint16, unicode bool) Text {
	t := make(Text, length)
	for i := range t {
		t[i] = rune(at(i))
		if unicode && i > 0 && utf16.IsSurrogate(t[i]) {
			whole := utf16.DecodeRune(t[i-1], t[i])
			if whole > 0xFFFF {
				t[i-1], t[i] = whole, continued
			}
		}
	}
	return t
}

// A matcher matches a part of a pattern at pos, and then all that follows the part.
type matcher func(pos int) bool

// Pattern is a parsed regular expression. It serves one goroutine.
type Pattern struct {
	root  *syntax.RegexNode
	match matcher

	// The rest is the state of a rehearsal.
	text     Text
	captures map[int][2]int
	// end is where the last match ended. No match starts between a failed start and skipTo.
	end, skipTo  int
	moves, depth int
	proceed      func() bool
	err          error
}

// Parse takes the source and flags of a JavaScript RegExp.
func Parse(source, flags string) (*Pattern, error) {
	options := syntax.ECMAScript
	for flag, option := range map[string]syntax.RegexOptions{"i": syntax.IgnoreCase, "m": syntax.Multiline, "s": syntax.Singleline, "u": syntax.Unicode} {
		if strings.Contains(flags, flag) {
			options |= option
		}
	}
	if options&syntax.Unicode == 0 {
		source = splitPairs(source)
	}
	tree, err := syntax.Parse(source, syntax.ParseOptions{RegexOptions: options})
	if err != nil {
		return nil, err
	}
	p := &Pattern{root: tree.Root, captures: map[int][2]int{}}
	p.match = p.compile(p.root, func(pos int) bool {
		p.end = pos
		return true
	})
	return p, nil
}

// splitPairs writes each character that takes two code units as those two.
func splitPairs(source string) string {
	var b strings.Builder
	for _, c := range source {
		if c > 0xFFFF {
			high, low := utf16.EncodeRune(c)
			fmt.Fprintf(&b, `\u%04x\u%04x`, high, low)
		} else {
			b.WriteRune(c)
		}
	}
	return b.String()
}

// Rehearse counts the matches in text from a position on: all, or at most one.
// It gives up with ErrStopped once proceed returns false.
func (p *Pattern) Rehearse(text Text, from int, all bool, proceed func() bool) (matches int, err error) {
	p.text, p.proceed, p.moves, p.depth, p.err = text, proceed, 0, 0, nil
	defer func() { p.text, p.proceed = nil, nil }()
	for pos := from; pos <= len(text) && p.err == nil && (all || matches == 0); pos++ {
		if pos < len(text) && text[pos] == continued {
			continue
		}
		p.skipTo = pos
		if len(p.captures) > 0 {
			clear(p.captures)
		}
		if p.match(pos) {
			matches++
			pos = max(pos, p.end-1)
		} else {
			pos = p.skipTo
		}
	}
	return matches, p.err
}

// move counts a move. Once the rehearsal is to end it returns false, and so every matcher fails at once.
func (p *Pattern) move() bool {
	p.moves++
	if p.moves%MovesPerReport == 0 && p.err == nil && !p.proceed() {
		p.err = ErrStopped
	}
	return p.err == nil
}

func (p *Pattern) compile(n *syntax.RegexNode, next matcher) matcher {
	switch n.T {
	case syntax.NtOne, syntax.NtNotone, syntax.NtSet:
		return p.repeatCharacter(n, 1, 1, next)
	case syntax.NtOneloop, syntax.NtNotoneloop, syntax.NtSetloop, syntax.NtOnelazy, syntax.NtNotonelazy, syntax.NtSetlazy,
		syntax.NtOneloopatomic, syntax.NtNotoneloopatomic, syntax.NtSetloopatomic:
		return p.repeatCharacter(n, n.M, n.N, next)
	case syntax.NtMulti:
		return func(pos int) bool { return p.literal(n, n.Str, pos, next) }
	case syntax.NtRef:
		return func(pos int) bool {
			span := p.captures[n.M]
			return p.literal(n, p.text[span[0]:span[1]], pos, next)
		}
	case syntax.NtConcatenate, syntax.NtGroup:
		for _, child := range slices.Backward(n.Children) {
			next = p.compile(child, next)
		}
		return next
	case syntax.NtAlternate, syntax.NtBackRefCond, syntax.NtExprCond:
		var branches []matcher
		for _, child := range n.Children {
			branches = append(branches, p.compile(child, next))
		}
		return func(pos int) bool { return slices.ContainsFunc(branches, func(m matcher) bool { return m(pos) }) }
	case syntax.NtLoop, syntax.NtLazyloop:
		return p.repeatGroup(n, next)
	case syntax.NtCapture:
		return p.capture(n, next)
	case syntax.NtPosLook, syntax.NtNegLook, syntax.NtAtomic:
		return p.once(n, next)
	default:
		return func(pos int) bool { return p.move() && p.holds(n, pos) && next(pos) }
	}
}

// holds tests a node that consumes nothing.
func (p *Pattern) holds(n *syntax.RegexNode, pos int) bool {
	first, last := pos == 0, pos == len(p.text)
	switch n.T {
	case syntax.NtBeginning:
		return first
	case syntax.NtEnd, syntax.NtEndZ:
		return last
	case syntax.NtBol:
		return first || syntax.IsECMALineTerminator(p.text[pos-1])
	case syntax.NtEol:
		return last || syntax.IsECMALineTerminator(p.text[pos])
	case syntax.NtECMABoundary, syntax.NtNonECMABoundary:
		before := !first && syntax.IsECMAWordCharWithOptions(n.Options, p.text[pos-1])
		after := !last && syntax.IsECMAWordCharWithOptions(n.Options, p.text[pos])
		return (before != after) == (n.T == syntax.NtECMABoundary)
	case syntax.NtUpdateBumpalong:
		p.skipTo = max(p.skipTo, pos)
	default:
	}
	return n.T != syntax.NtNothing
}

// read returns the character that n meets at pos, and the position past it. Inside
// a lookbehind that is to the left. The position is negative at the text's end.
func (p *Pattern) read(n *syntax.RegexNode, pos int) (c rune, past int) {
	if n.Options&syntax.RightToLeft != 0 {
		past = pos - 1
		if past > 0 && p.text[past] == continued {
			past--
		}
		if past < 0 {
			return 0, -1
		}
		return p.text[past], past
	}
	if pos >= len(p.text) {
		return 0, -1
	}
	past = pos + 1
	if past < len(p.text) && p.text[past] == continued {
		past++
	}
	return p.text[pos], past
}

func (p *Pattern) literal(n *syntax.RegexNode, want []rune, pos int, next matcher) bool {
	for i := range want {
		wanted := want[i]
		if n.Options&syntax.RightToLeft != 0 {
			wanted = want[len(want)-1-i]
		}
		if wanted == continued {
			continue
		}
		c, past := p.read(n, pos)
		same := c == wanted || n.Options&syntax.IgnoreCase != 0 && strings.EqualFold(string(c), string(wanted))
		if !p.move() || past < 0 || !same {
			return false
		}
		pos = past
	}
	return next(pos)
}

func isLazy(n *syntax.RegexNode) bool {
	return n.T == syntax.NtOnelazy || n.T == syntax.NtNotonelazy || n.T == syntax.NtSetlazy || n.T == syntax.NtLazyloop
}

// isAtomic reports whether the parser found that giving characters back cannot help a repetition.
func isAtomic(n *syntax.RegexNode) bool {
	return n.T == syntax.NtOneloopatomic || n.T == syntax.NtNotoneloopatomic || n.T == syntax.NtSetloopatomic
}

func (p *Pattern) repeatCharacter(n *syntax.RegexNode, least, most int, next matcher) matcher {
	lazy, atomic, negated := isLazy(n), isAtomic(n), n.IsNotoneFamily()
	back := -1
	if n.Options&syntax.RightToLeft != 0 {
		back = 1
	}
	return func(pos int) bool {
		shortest := -1
		for count := 0; p.move(); count++ {
			if count == least {
				shortest = pos
			}
			if lazy && count >= least && next(pos) {
				return true
			}
			c, past := p.read(n, pos)
			if count == most || past < 0 || n.Set != nil && !n.Set.Contains(c) || n.Set == nil && (c == n.Ch) == negated {
				break
			}
			pos = past
		}
		if lazy || shortest < 0 {
			return false
		}
		for !next(pos) {
			if atomic || pos == shortest || !p.move() {
				return false
			}
			pos += back
			if pos < len(p.text) && p.text[pos] == continued && pos != shortest {
				pos += back
			}
		}
		return true
	}
}

func (p *Pattern) repeatGroup(n *syntax.RegexNode, next matcher) matcher {
	// A round is one repetition. Each call puts the current one back as it found it.
	type round struct{ number, start int }
	var current round
	var body matcher
	frames := size(n)
	again := func(pos int) bool {
		previous := current
		if p.depth > maxDepth {
			p.err = ErrStack
		}
		if !p.move() || previous.number == n.N {
			return false
		}
		current = round{previous.number + 1, pos}
		p.depth += frames
		matched := body(pos)
		p.depth -= frames
		current = previous
		return matched
	}
	decide := func(pos int) bool {
		switch {
		case current.number < n.M:
			return again(pos)
		case current.start == pos:
			return next(pos) // an empty round is the last
		case isLazy(n):
			return next(pos) || again(pos)
		default:
			return again(pos) || next(pos)
		}
	}
	body = p.compile(n.Children[0], decide)
	return func(pos int) bool {
		outer := current
		current = round{0, -1}
		matched := decide(pos)
		current = outer
		return matched
	}
}

func size(n *syntax.RegexNode) int {
	nodes := 1
	for _, child := range n.Children {
		nodes += size(child)
	}
	return nodes
}

func (p *Pattern) capture(n *syntax.RegexNode, next matcher) matcher {
	if !refersTo(p.root, n.M) {
		return p.compile(n.Children[0], next)
	}
	var start int
	body := p.compile(n.Children[0], func(pos int) bool {
		previous := p.captures[n.M]
		p.captures[n.M] = [2]int{min(start, pos), max(start, pos)}
		if next(pos) {
			return true
		}
		p.captures[n.M] = previous
		return false
	})
	return func(pos int) bool {
		outer := start
		start = pos
		matched := body(pos)
		start = outer
		return matched
	}
}

func refersTo(n *syntax.RegexNode, group int) bool {
	return n.T == syntax.NtRef && n.M == group ||
		slices.ContainsFunc(n.Children, func(child *syntax.RegexNode) bool { return refersTo(child, group) })
}

// once compiles a lookaround or an atomic group, neither of which is entered again on backtracking.
func (p *Pattern) once(n *syntax.RegexNode, next matcher) matcher {
	var end int
	body := p.compile(n.Children[0], func(pos int) bool {
		end = pos
		return true
	})
	return func(pos int) bool {
		if n.T == syntax.NtAtomic {
			return body(pos) && next(end)
		}
		return body(pos) == (n.T == syntax.NtPosLook) && next(pos)
	}
}
