package limit

import (
	"strings"

	"github.com/dop251/goja"

	"github.com/etl/etl/internal/script/engine"
)

const (
	// pieceBytes is about what split takes for each piece, and matchBytes what a search keeps of each match.
	pieceBytes = 56
	matchBytes = 96
	// shortText is a length up to which a search cannot have so many matches that they must be counted first.
	shortText = 1 << 17
)

type stringGuards struct{ *Guards }

func (g stringGuards) install() {
	const text = "String.prototype"
	// These pay for their result, which is about as long as what they read.
	g.guard(text, "toLowerCase toUpperCase toLocaleLowerCase toLocaleUpperCase toWellFormed "+
		"anchor big blink bold fixed fontcolor fontsize italics link small strike sub sup", nil)
	g.guard("RegExp.prototype", "toString", nil)
	g.guard("globalThis", "decodeURI decodeURIComponent unescape parseFloat parseInt", g.readArgument)
	// Escaping can make a text nine times as long.
	expand := func(v goja.Value) { g.budget.Reserve(engine.Length(v), 9) }
	g.guard("globalThis", "encodeURI encodeURIComponent escape", func(c goja.FunctionCall) { expand(c.Argument(0)) })
	g.guard("RegExp", "escape", func(c goja.FunctionCall) { expand(c.Argument(0)) })
	g.guard(text, "normalize", func(c goja.FunctionCall) { expand(c.This) })
	g.guard(text, "includes lastIndexOf localeCompare isWellFormed", func(c goja.FunctionCall) {
		g.budget.Spend(engine.Length(c.This)/4, WorkPerCharacter)
	})
	g.replace(text, "indexOf", g.indexOf)
	// A part of an ASCII string shares its memory, so taking one is nearly free.
	g.replace(text, "slice substr substring trim trimStart trimEnd trimLeft trimRight", func(c goja.FunctionCall, original engine.Func) goja.Value {
		part := original(c)
		length := engine.Length(part)
		g.budget.Spend(length/32, WorkPerCharacter)
		g.budget.Reserve(length, 1)
		return part
	})
	g.guard(text, "concat", func(c goja.FunctionCall) {
		characters := int64(engine.Length(c.This))
		for _, v := range c.Arguments {
			characters += int64(engine.Length(v))
		}
		g.budget.checkString(characters)
	})
	g.guard(text, "repeat", func(c goja.FunctionCall) {
		g.budget.checkString(int64(engine.Length(c.This)) * int64(engine.Count(c.Argument(0))))
	})
	g.guard(text, "padStart padEnd", func(c goja.FunctionCall) { g.budget.checkString(int64(engine.Count(c.Argument(0)))) })
	g.guard(text, "split", g.split)
	g.replace(text, "replace", func(c goja.FunctionCall, original engine.Func) goja.Value { return g.replaceText(c, original, false) })
	g.replace(text, "replaceAll", func(c goja.FunctionCall, original engine.Func) goja.Value { return g.replaceText(c, original, true) })
	g.guard("String", "raw", func(c goja.FunctionCall) {
		g.copyItems(engine.Length(c.Argument(0).ToObject(g.vm.Runtime).Get("raw")))
	})
}

func (g stringGuards) readArgument(c goja.FunctionCall) {
	if s, ok := c.Argument(0).(goja.String); ok {
		g.budget.Spend(s.Length(), WorkPerCharacter)
	}
}

// indexOf pays only for the distance that it searched, so that a loop over all occurrences is linear.
func (g stringGuards) indexOf(c goja.FunctionCall, original engine.Func) goja.Value {
	found := original(c)
	end := int(found.ToInteger())
	if end < 0 {
		end = engine.Length(c.This)
	}
	g.budget.Spend(max(end-engine.Count(c.Argument(1)), 0)/4, WorkPerCharacter)
	return found
}

// occurrences returns how often search occurs in text, or for a short text a bound on that.
func occurrences(text, search goja.Value) int {
	length := engine.Length(text)
	if length <= shortText {
		return length + 1
	}
	return strings.Count(text.String(), search.String())
}

func (g stringGuards) split(c goja.FunctionCall) {
	if _, isPattern := c.Argument(0).(*goja.Object); isPattern {
		return // its own Symbol.split pays
	}
	pieces := occurrences(c.This, c.Argument(0))
	if goja.IsNumber(c.Argument(1)) && c.Argument(1).ToInteger() >= 0 {
		pieces = min(pieces, engine.Count(c.Argument(1)))
	}
	g.budget.Spend(engine.Length(c.This), WorkPerCharacter)
	g.budget.Spend(pieces, WorkPerItem/2)
	g.budget.Reserve(pieces, pieceBytes)
}

func (g stringGuards) replaceText(c goja.FunctionCall, original engine.Func, all bool) goja.Value {
	search := c.Argument(0)
	if engine.OfClass(search, "RegExp") != nil {
		return original(c) // its own Symbol.replace pays
	}
	matches := 1
	if all {
		matches = occurrences(c.This, search)
		if g.replacedLength(c.This, c.Argument(1), matches) > baseCharacters {
			matches = strings.Count(c.This.String(), search.String())
		}
	}
	return g.substitute(c, original, c.This, matches)
}

// replacedLength returns a bound on the length of text once so many matches are
// replaced. What a function returns is counted as it comes.
func (g *Guards) replacedLength(text, replacement goja.Value, matches int) int64 {
	length := int64(engine.Length(text))
	template, _ := g.vm.Text(replacement)
	if !strings.Contains(template, "$") {
		return length + int64(matches)*int64(len(template))
	}
	// $` and $' copy the text around each match. The other patterns copy no more than the matches.
	around := int64(strings.Count(template, "$`") + strings.Count(template, "$'"))
	return length*int64(1+strings.Count(template, "$")) + int64(matches)*(int64(len(template))+around*length)
}

// substitute calls a built-in that replaces so many matches in text with its second argument.
func (g *Guards) substitute(c goja.FunctionCall, original engine.Func, text goja.Value, matches int) (result goja.Value) {
	g.budget.Reserve(matches, matchBytes)
	// The bound is loose, so only a result that may be far too long is refused in advance.
	bound := g.replacedLength(text, c.Argument(1), matches)
	if bound > 4*g.budget.maxCharacters() {
		g.budget.checkString(bound)
	}
	if fn := engine.Callable(c.Argument(1)); fn != nil {
		result = g.relayed(original, c, 1, callback{fn: fn, joined: true})
	} else {
		result = original(c)
	}
	g.paidFor(result)
	return result
}
