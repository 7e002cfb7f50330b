package script

import (
	"strings"
	"time"

	"github.com/dop251/goja"

	"github.com/etl/etl/internal/isotime"
)

// dates holds goja's own Date, which works in time.Local. The prelude hides it
// behind one that works in UTC.
type dates struct {
	native                       *goja.Object
	parse, utc, getTime, setTime native
	// argument saves allocating a list for each call of setTime.
	argument [1]goja.Value
}

func (r *realm) findDates() {
	d, prototype := r.builtin("Date"), r.builtin("Date", "prototype")
	r.dates = dates{
		native: d, parse: r.callable(d.Get("parse")), utc: r.callable(d.Get("UTC")),
		getTime: r.callable(prototype.Get("getTime")), setTime: r.callable(prototype.Get("setTime")),
	}
}

// A date is a pooled Date.
type date struct{ js *goja.Object }

// newDate stands for new Date.
func (r *realm) newDate(c goja.FunctionCall) goja.Value {
	v := r.timeValue(c)
	d := r.datePool.take(r.poolSize())
	if d.js == nil {
		var err error
		d.js, err = r.rt.New(r.dates.native)
		r.check(err)
	}
	r.dates.argument[0] = v
	r.dates.setTime(goja.FunctionCall{This: d.js, Arguments: r.dates.argument[:]})
	return d.js
}

// timeValue reduces the arguments of new Date to one that means the same in every zone.
func (r *realm) timeValue(c goja.FunctionCall) goja.Value {
	switch len(c.Arguments) {
	case 0:
		return r.float(float64(time.Now().UnixMilli()))
	case 1:
	default:
		return r.dates.utc(c)
	}
	v := c.Arguments[0]
	if o, ok := v.(*goja.Object); ok {
		if o.ClassName() == "Date" {
			return invoke(r.dates.getTime, o)
		}
		v = invoke(r.primitive, goja.Undefined(), o)
	}
	if s, ok := r.text(v); ok {
		return r.parseTime(s)
	}
	return v
}

func (r *realm) parseTime(s string) goja.Value {
	if t, ok := isotime.Parse(s); ok {
		return r.float(float64(t.UnixMilli()))
	}
	const digits = "0123456789"
	day, clock, timed := strings.Cut(s, "T")
	iso := day != "" && strings.Trim(day, digits+"+-") == ""
	switch {
	case iso && !timed && isISODay(day):
		// goja reads this as UTC, as the standard asks.
	case iso && timed:
		if strings.Trim(clock, digits+":.,") == "" {
			s += "Z"
		}
	default:
		s = "UTC " + s // a zone in s comes later, and wins
	}
	return invoke(r.dates.parse, goja.Undefined(), r.string(s))
}

// isISODay matches yyyy, yyyy-MM and yyyy-MM-dd, also with a signed year of six digits.
func isISODay(s string) bool {
	year := 4
	if s[0] == '+' || s[0] == '-' {
		s, year = s[1:], 6
	}
	for i, part := range strings.Split(s, "-") {
		if i == 0 && len(part) != year || i > 0 && (len(part) != 2 || part == "00") || i > 2 || strings.Contains(part, "+") {
			return false
		}
	}
	return true
}
