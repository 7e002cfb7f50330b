// Package isotime reads the ISO 8601 date-times that documents carry.
package isotime

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Parse reads yyyy-MM-ddTHH:mm:ss with an optional fraction and an optional Z,
// ±hh, ±hhmm or ±hh:mm. Without a zone the time is UTC. The result is in UTC.
//
// It is asked about text that is mostly not a time, and about a time in every
// document, so unlike time.Parse it allocates nothing and tries no layouts.
func Parse(s string) (time.Time, bool) {
	if len(s) < 19 || s[4] != '-' || s[10] != 'T' {
		return time.Time{}, false
	}
	t, form := Read(s)
	return t, form != None
}

// Form says how much of a time a text gives.
type Form uint8

// The forms.
const (
	None  Form = iota // not a time
	Date              // a date alone
	Local             // a date and a time of day
	Zoned             // the same, with Z or an offset
)

// Read is Parse for more forms: a date alone, a space in place of the T, and a
// year with a sign and six or seven digits.
func Read(s string) (time.Time, Form) {
	days, s, ok := cutDate(s)
	switch {
	case !ok:
		return time.Time{}, None
	case s == "":
		return time.Unix(days*86400, 0).UTC(), Date
	case len(s) < 9 || s[0] != 'T' && s[0] != ' ' || s[3] != ':' || s[6] != ':':
		return time.Time{}, None
	}
	hour, minute, second := two(s[1:]), two(s[4:]), two(s[7:])
	if hour > 23 || minute > 59 || second > 59 {
		return time.Time{}, None
	}
	s = s[9:]
	nanos := 0
	if len(s) > 1 && s[0] == '.' && s[1]-'0' <= 9 {
		scale := int(time.Second)
		s = s[1:]
		for s != "" && s[0]-'0' <= 9 {
			scale /= 10
			nanos += int(s[0]-'0') * scale
			s = s[1:]
		}
	}
	offset, ok := zone(s)
	if !ok {
		return time.Time{}, None
	}
	t := time.Unix(days*86400+int64(hour*3600+minute*60+second-offset), int64(nanos)).UTC()
	if s == "" {
		return t, Local
	}
	return t, Zoned
}

// Format writes what Read reads. t must be in UTC.
func Format(t time.Time, form Form) string {
	layouts := [...]string{Date: "-01-02", Local: "-01-02T15:04:05.999999999", Zoned: "-01-02T15:04:05.999999999Z"}
	year := "%04d%s"
	if t.Year() < 0 || t.Year() > 9999 {
		year = "%+07d%s"
	}
	return fmt.Sprintf(year, t.Year(), t.Format(layouts[form]))
}

// cutDate reads the date with which s starts.
func cutDate(s string) (days int64, rest string, ok bool) {
	if len(s) < 10 {
		return 0, "", false
	}
	if s[0] != '+' && s[0] != '-' {
		days, ok = Days(s[:10])
		return days, s[10:], ok
	}
	end := 1 + strings.IndexByte(s[1:9], '-')
	if end < 7 || len(s) < end+6 || s[end+3] != '-' {
		return 0, "", false
	}
	year, err := strconv.Atoi(s[:end])
	days, ok = daysOf(year, two(s[end+1:]), two(s[end+4:]))
	return days, s[end+6:], ok && err == nil
}

// Days reads yyyy-MM-dd as days since 1970.
func Days(s string) (int64, bool) {
	if len(s) != 10 || s[4] != '-' || s[7] != '-' {
		return 0, false
	}
	century, year := two(s), two(s[2:])
	if century > 99 || year > 99 {
		return 0, false
	}
	return daysOf(century*100+year, two(s[5:]), two(s[8:]))
}

// daysOf does by arithmetic what time.Date does, in a third of the time.
func daysOf(year, month, day int) (int64, bool) {
	if month < 1 || month > 12 || day < 1 || day > 28 && day > time.Date(year, time.Month(month+1), 0, 0, 0, 0, 0, time.UTC).Day() {
		return 0, false
	}
	// Years that start in March have their leap day last. The calendar repeats every 400
	// years, so adding whole cycles keeps the year from being negative.
	const cycles, cycleDays, daysTo1970 = 25_000, 146_097, 719_468
	y, m := uint64(int64(year)+400*cycles), uint64(month-3)
	if month < 3 {
		y, m = y-1, uint64(month+9)
	}
	days := 365*y + y/4 - y/100 + y/400 + (153*m+2)/5 + uint64(day-1)
	return int64(days) - cycles*cycleDays - daysTo1970, true
}

func zone(s string) (seconds int, ok bool) {
	if s == "" || s == "Z" {
		return 0, true
	}
	minutes := 0
	switch {
	case len(s) == 3:
	case len(s) == 5, len(s) == 6 && s[3] == ':':
		minutes = two(s[len(s)-2:])
	default:
		return 0, false
	}
	hours := two(s[1:])
	seconds = hours*3600 + minutes*60
	if s[0] == '-' {
		seconds = -seconds
	}
	return seconds, (s[0] == '+' || s[0] == '-') && hours <= 23 && minutes <= 59
}

// two reads two digits, and gives a number above 99 for anything else.
func two(s string) int {
	a, b := s[0]-'0', s[1]-'0'
	if a > 9 || b > 9 {
		return 100
	}
	return int(a)*10 + int(b)
}
