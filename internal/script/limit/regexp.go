package limit

// Before goja runs a regular expression, one of three things shows that it will end soon:
//
//  1. The pattern's form bounds its work on a text of this length. That is the usual case.
//  2. A rehearsal of the match, which counts its moves, ends within the budget.
//  3. Go's own engine, which takes linear time, finds that there is no match. That
//     is when backtracking is slowest, and then goja need not look at all.

import (
	"errors"
	"math"
	"math/bits"
	"regexp"
	"strings"
	"unicode"

	"github.com/dop251/goja"

	"github.com/etl/etl/internal/script/backtrack"
	"github.com/etl/etl/internal/script/engine"
)

const (
	// A search is quick if it takes at most quickMoves, plus movesPerCharacter for each of the text's.
	quickMoves        = 1 << 16
	movesPerCharacter = 32
	// maxMoves takes the place of quickMoves in the limit on one search.
	maxMoves    = 1 << 25
	workPerMove = 16

	maxCachedPatterns = 256
)

// Regexps guards the regular expressions of one VM.
type Regexps struct {
	guards *Guards
	budget *Budget
	vm     *engine.VM

	// patterns is keyed by source, which starts with "i/" for the flag i and otherwise with "/".
	patterns cache[*pattern]
	parsed   cache[*backtrack.Pattern]
	linear   cache[*regexp.Regexp]
	// never is a RegExp that matches nothing.
	never goja.Value
	exec  goja.Value

	// last is the RegExp that was made or used last. Asking one for its source is slow.
	last    *goja.Object
	pattern *pattern

	// The last text is kept, since a loop over exec searches the same one many times.
	text        goja.String
	textUnicode bool
	textRunes   backtrack.Text
}

type pattern struct {
	source string
	// bounds holds at i the most moves that it can take in a text of under 2^i characters.
	bounds [32]float64
}

type cache[T any] map[string]T

func (c *cache[T]) get(key string, build func(string) T) T {
	v, known := (*c)[key]
	if !known {
		if *c == nil || len(*c) >= maxCachedPatterns {
			*c = cache[T]{}
		}
		key = strings.Clone(key) // it may point into a document
		v = build(key)
		(*c)[key] = v
	}
	return v
}

// A search is one call of a RegExp's method.
type search struct {
	*pattern
	re     *goja.Object
	text   goja.String
	method string
}

func newRegexps(g *Guards) *Regexps {
	r := &Regexps{guards: g, budget: g.budget, vm: g.vm}
	never, err := g.vm.New(g.vm.Builtin("RegExp"), g.vm.ToValue("(?!)"), g.vm.ToValue("g"))
	g.vm.Check(err)
	r.never = never
	exec := engine.Callable(g.vm.Builtin("RegExp.prototype").Get("exec"))
	r.exec = g.vm.Function("exec", func(c goja.FunctionCall) goja.Value {
		c.This = c.This.Export().(execReceiver).re
		return r.call("exec", c, exec)
	})
	for _, method := range []string{"test", "@match", "@matchAll", "@replace", "@search", "@split"} {
		r.guard(method)
	}
	g.guard("RegExp.prototype", "compile", func(goja.FunctionCall) { r.last = nil })
	return r
}

func (r *Regexps) guard(method string) {
	r.guards.replace("RegExp.prototype", method, func(c goja.FunctionCall, original engine.Func) goja.Value {
		return r.call(method, c, original)
	})
}

// GuardExec wraps RegExp.prototype.exec. goja then takes a slower path for all
// other methods too, so a script that only calls exec uses [Regexps.Receiver] instead.
func (r *Regexps) GuardExec() { r.guard("exec") }

// Literal returns a function to which a script shows each RegExp that one literal makes.
func (r *Regexps) Literal(source, flags string) engine.Func {
	var p *pattern
	return func(c goja.FunctionCall) goja.Value {
		if p == nil {
			p = r.analyse(source, strings.Contains(flags, "i"))
		}
		r.last, r.pattern = c.Arguments[0].(*goja.Object), p
		return r.last
	}
}

// Receiver returns what to call exec on in place of v.
func (r *Regexps) Receiver(v goja.Value) goja.Value {
	re := engine.OfClass(v, "RegExp")
	if re == nil || re.Prototype() != r.never.(*goja.Object).Prototype() {
		return v
	}
	return r.vm.NewDynamicObject(execReceiver{re: re, exec: r.exec})
}

type execReceiver struct {
	engine.ReadOnly
	re   *goja.Object
	exec goja.Value
}

func (e execReceiver) Get(string) goja.Value { return e.exec }

// Release drops the last RegExp and text, whose memory a later run may use again.
func (r *Regexps) Release() {
	if r.last != nil || r.text != nil {
		r.last, r.text, r.textRunes = nil, nil, nil
	}
}

func (r *Regexps) call(method string, c goja.FunctionCall, original engine.Func) goja.Value {
	re := engine.OfClass(c.This, "RegExp")
	if re == nil {
		return original(c)
	}
	text, isString := c.Argument(0).(goja.String)
	if !isString {
		text = r.vm.AsString(c.Argument(0))
		c.Arguments = []goja.Value{text, c.Argument(1)}
	}
	if re != r.last {
		r.last, r.pattern = re, r.analyse(re.Get("source").String(), re.Get("ignoreCase").ToBoolean())
	}
	s := search{pattern: r.pattern, re: re, text: text, method: method}
	matches := text.Length() + 1
	gathers := method == "@replace" || method == "@match" || method == "@split"
	mustCount := gathers && text.Length() > shortText ||
		method == "@replace" && r.guards.replacedLength(text, c.Argument(1), matches) > baseCharacters
	if !r.payIfQuick(s) || mustCount {
		var possible bool
		matches, possible = r.rehearse(s)
		if !possible {
			c.This = r.never
		}
	}
	if method == "@replace" {
		return r.guards.substitute(c, original, text, matches)
	}
	if gathers {
		r.budget.Reserve(matches, matchBytes)
	}
	return original(c)
}

// payIfQuick pays for a search and reports true, if the pattern's form shows that it is quick.
func (r *Regexps) payIfQuick(s search) bool {
	length := s.text.Length()
	sizeClass := bits.Len(uint(length))
	moves := s.bounds[sizeClass]
	quick := moves <= quickMoves+movesPerCharacter*float64(int64(1)<<sizeClass)
	// A search that goes on from an earlier match was paid for by the first one.
	if length <= 256 || engine.Count(s.re.Get("lastIndex")) == 0 {
		const runeBytes = 4
		r.budget.Spend(length, 2*WorkPerCharacter)
		r.budget.Reserve(length, runeBytes)
		if quick {
			r.budget.Spend(int(moves)/16, 1)
		}
	}
	return quick
}

func (r *Regexps) analyse(source string, ignoreCase bool) *pattern {
	key := "/" + source
	if ignoreCase {
		key = "i" + key
	}
	return r.patterns.get(key, func(key string) *pattern {
		flag, source, _ := strings.Cut(key, "/")
		r.budget.Spend(len(source), WorkPerStep)
		// Reading all flags would be slow, so m and s, which can only add work, are taken as set.
		parsed, err := backtrack.Parse(source, flag+"ms")
		p := &pattern{source: source}
		for i := range p.bounds {
			p.bounds[i] = math.Inf(1)
			if err == nil {
				p.bounds[i] = parsed.Bound(1<<i - 1)
			}
		}
		return p
	})
}

// rehearse returns the number of matches. If possible is false there is none, and goja must not look.
func (r *Regexps) rehearse(s search) (matches int, possible bool) {
	flags := s.re.Get("flags").String()
	has := func(flag string) bool { return strings.Contains(flags, flag) }
	parsed := r.parsed.get(flags+"/"+s.source, func(string) *backtrack.Pattern {
		p, _ := backtrack.Parse(s.source, flags) // goja has parsed it, so this fails only if goja's parser is another
		return p
	})
	if parsed == nil {
		r.budget.abort("the regular expression /%.100s/ cannot be checked for endless backtracking", s.source)
	}
	single := s.method == "test" || s.method == "exec" || s.method == "@search"
	all := s.method == "@split" || has("g") && !single
	// With the flag y goja searches on as usual, and then drops a match that is elsewhere.
	from := 0
	if (has("g") || has("y")) && s.method != "@search" && (!all || s.method == "@matchAll") {
		from = engine.Count(s.re.Get("lastIndex"))
	}
	text := r.runes(s.text, has("u"))
	perText := movesPerCharacter * int64(len(text))
	var moves int64
	var askedGo, noMatch bool
	matches, err := parsed.Rehearse(text, from, all, func() bool {
		r.budget.Spend(backtrack.MovesPerReport, workPerMove)
		moves += backtrack.MovesPerReport
		if moves > quickMoves+perText && from == 0 && !askedGo {
			askedGo = true
			noMatch = r.goFindsNoMatch(s, flags)
		}
		return !noMatch && moves <= maxMoves+perText
	})
	if errors.Is(err, backtrack.ErrStack) {
		noMatch = from == 0 && r.goFindsNoMatch(s, flags)
	}
	switch {
	case noMatch:
		return 0, false
	case errors.Is(err, backtrack.ErrStopped):
		r.budget.abort("the regular expression /%.100s/ used up its budget of %d moves: it backtracks too much on this text", s.source, maxMoves+perText)
	}
	r.vm.Check(err)
	return matches, true
}

func (r *Regexps) runes(text goja.String, unicode bool) backtrack.Text {
	if r.text == nil || r.textUnicode != unicode || !r.text.StrictEquals(text) {
		r.textRunes = backtrack.NewText(text.Length(), text.CharAt, unicode)
		r.text, r.textUnicode = text, unicode
	}
	return r.textRunes
}

// goFindsNoMatch asks Go's engine, if it reads the pattern and the text as JavaScript does.
func (r *Regexps) goFindsNoMatch(s search, flags string) bool {
	pattern, text := s.source, s.text.String()
	if !portablePattern(pattern) || !portableText(text) {
		return false
	}
	for _, flag := range "ims" {
		if strings.ContainsRune(flags, flag) {
			pattern = "(?" + string(flag) + ")" + pattern
		}
	}
	matched, ok := r.MatchLinear(pattern, text)
	return ok && !matched
}

// MatchLinear searches with Go's engine. ok is false if that does not accept the pattern.
func (r *Regexps) MatchLinear(pattern, text string) (matched, ok bool) {
	re := r.linear.get(pattern, func(pattern string) *regexp.Regexp {
		r.budget.Spend(len(pattern), WorkPerStep)
		re, _ := regexp.Compile(pattern)
		return re
	})
	if re == nil {
		return false, false
	}
	r.budget.Spend(len(text), WorkPerItem)
	return re.MatchString(text), true
}

// portablePattern reports whether Go, if it accepts a pattern, reads it as JavaScript does.
func portablePattern(pattern string) bool {
	for i := 0; i < len(pattern); i++ {
		rest := pattern[i:]
		switch {
		case len(rest) > 1 && rest[0] == '\\':
			c := rune(rest[1])
			if (unicode.IsLetter(c) || unicode.IsDigit(c)) && !strings.ContainsRune("dDwWsStnr", c) {
				return false
			}
			i++
		case strings.HasPrefix(rest, "[]"), strings.HasPrefix(rest, "[^]"), strings.HasPrefix(rest, "[:"), strings.HasPrefix(rest, "-["):
			return false
		}
	}
	return engine.IsASCII(pattern)
}

// portableText reports whether the two engines agree on each character of s:
// on whether it is one, is white space, ends a line, or is an ASCII letter in another case.
func portableText(s string) bool {
	return !strings.ContainsFunc(s, func(c rune) bool {
		return c > 0xFFFF || unicode.IsSpace(c) && !strings.ContainsRune(" \t\n", c) || strings.ContainsRune("\uFEFF\u017F\u212A\u0130\u0131", c)
	})
}
