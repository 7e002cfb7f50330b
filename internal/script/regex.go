package script

import (
	"regexp"
	"strings"
	"unicode"

	"github.com/dop251/goja"
)

// goja's regular expressions backtrack, and cannot be interrupted. A repeated
// group, as in /^(\w+\s?)*$/, can take exponential time to find that a text does
// not match. Go's engine takes linear time, so it answers where it can.

type patternCache struct {
	// compiled holds nil for a pattern that Go cannot compile.
	compiled map[string]*regexp.Regexp
	// backtracking is regex() on goja's engine, from the prelude.
	backtracking native
}

func (c *patternCache) compile(pattern string) *regexp.Regexp {
	re, known := c.compiled[pattern]
	if !known {
		if c.compiled == nil || len(c.compiled) >= 256 {
			c.compiled = map[string]*regexp.Regexp{}
		}
		pattern = strings.Clone(pattern)
		re, _ = regexp.Compile(pattern)
		c.compiled[pattern] = re
	}
	return re
}

// regex is the helper of that name. Only lookaround and back references need goja.
func (r *realm) regex(c goja.FunctionCall) goja.Value {
	s, pattern, ok := r.texts("regex", c)
	if !ok {
		return r.no
	}
	if re := r.patterns.compile(pattern); re != nil {
		return r.bool(re.MatchString(s))
	}
	return r.patterns.backtracking(c)
}

func repeatsGroup(pattern string) bool {
	return strings.Contains(pattern, ")*") || strings.Contains(pattern, ")+") || strings.Contains(pattern, "){")
}

// portablePattern reports whether Go, if it accepts a pattern, reads it as JavaScript does.
func portablePattern(pattern string) bool {
	for i := 0; i < len(pattern); i++ {
		rest := pattern[i:]
		switch {
		case len(rest) > 1 && rest[0] == '\\':
			if c := rune(rest[1]); (unicode.IsLetter(c) || unicode.IsDigit(c)) && !strings.ContainsRune("dDwWsStnr", c) {
				return false
			}
			i++
		case strings.HasPrefix(rest, "[]"), strings.HasPrefix(rest, "[^]"), strings.HasPrefix(rest, "[:"), strings.HasPrefix(rest, "-["):
			return false
		}
	}
	return isASCII(pattern)
}

// portableText reports whether the two engines agree on each character of s:
// on whether it is one, is white space, ends a line, or is an ASCII letter in another case.
func portableText(s string) bool {
	return !strings.ContainsFunc(s, func(c rune) bool {
		return c > 0xFFFF || unicode.IsSpace(c) && !strings.ContainsRune(" \t\n", c) || strings.ContainsRune("\uFEFF\u017F\u212A\u0130\u0131", c)
	})
}

// screen makes a RegExp with a repeated group ask Go's engine whether there is any match, before it looks for one.
func (r *realm) screen(c goja.FunctionCall) goja.Value {
	o := c.Arguments[0].(*goja.Object)
	pattern := o.Get("source").String()
	if !repeatsGroup(pattern) || !portablePattern(pattern) {
		return o
	}
	flags := o.Get("flags").String()
	for _, flag := range "ims" {
		if strings.ContainsRune(flags, flag) {
			pattern = "(?" + string(flag) + ")" + pattern
		}
	}
	re, exec := r.patterns.compile(pattern), r.callable(o.Get("exec"))
	if re == nil || exec == nil || strings.Contains(flags, "y") {
		return o
	}
	screened := r.rt.ToValue(func(c goja.FunctionCall) goja.Value {
		s, ok := r.text(c.Argument(0))
		if ok && c.This == o && o.Get("lastIndex").ToInteger() == 0 && portableText(s) && !re.MatchString(s) {
			return goja.Null()
		}
		return exec(c)
	})
	r.check(o.DefineDataProperty("exec", screened, goja.FLAG_TRUE, goja.FLAG_TRUE, goja.FLAG_FALSE))
	return o
}
