// Package isotime reads the ISO 8601 date-times that documents carry.
package isotime

import "time"

// Parse reads yyyy-MM-ddTHH:mm:ss with an optional fraction and an optional Z,
// ±hh, ±hhmm or ±hh:mm. Without a zone the time is UTC. The result is in UTC.
//
// It is asked about text that is mostly not a time, and about a time in every
// document, so unlike time.Parse it allocates nothing and tries no layouts.
func Parse(s string) (time.Time, bool) {
	if len(s) < 19 || s[10] != 'T' || s[13] != ':' || s[16] != ':' {
		return time.Time{}, false
	}
	days, ok := Days(s[:10])
	hour, minute, second := two(s[11:]), two(s[14:]), two(s[17:])
	if !ok || hour > 23 || minute > 59 || second > 59 {
		return time.Time{}, false
	}
	s = s[19:]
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
		return time.Time{}, false
	}
	return time.Unix(days*86400+int64(hour*3600+minute*60+second-offset), int64(nanos)).UTC(), true
}

// Days reads yyyy-MM-dd as days since 1970.
func Days(s string) (int64, bool) {
	if len(s) != 10 || s[4] != '-' || s[7] != '-' {
		return 0, false
	}
	century, year, month, day := two(s), two(s[2:]), two(s[5:]), two(s[8:])
	if century > 99 || year > 99 || month < 1 || month > 12 || day < 1 {
		return 0, false
	}
	t := time.Date(century*100+year, time.Month(month), day, 0, 0, 0, 0, time.UTC)
	// time.Date carries a day that the month lacks into the next month.
	return t.Unix() / 86400, day <= 28 || day <= 31 && t.Day() == day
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
