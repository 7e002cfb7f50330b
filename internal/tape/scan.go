package tape

import (
	"encoding/binary"
	"math/bits"
	"unsafe"
)

type fault uint8

const (
	noFault fault = iota
	tapeFull
	tooDeep
	notUTF8
	noValue
	noDigit
	noComma
	noName
	noColon
	control
	badEscape
)

func (f fault) String() string {
	return [...]string{
		notUTF8: "the text is not UTF-8", noValue: "a value is missing", noDigit: "a digit is missing",
		noComma: "a comma or a closing bracket is missing", noName: "a quoted name is missing", noColon: "a colon is missing",
		control: "a control character in a string", badEscape: "an unknown escape",
	}[f]
}

// machine holds the state of a scan that is not needed for every byte. Keeping
// it in memory leaves the processor's registers to the rest.
type machine struct {
	open       uint32 // the innermost open container's index plus one
	closer     byte   // the bracket that ends that container, or 0 outside all
	levelsLeft int    // how many more containers may open
	inName     bool   // the string that is being read is a member's name
}

// at returns 0, which is valid nowhere, past the end.
func at(s string, i int) byte {
	if uint(i) < uint(len(s)) {
		return s[i]
	}
	return 0
}

// plainEnd skips printable ASCII other than quote and backslash, eight bytes at
// a time. It may stop early near the end of s. Each subtraction below sets the
// high bit of a byte that is too small, so m marks the bytes to stop at.
func plainEnd(s string, i int) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; i <= len(s)-8; i += 8 {
		w := binary.LittleEndian.Uint64((*[8]byte)(unsafe.Add(unsafe.Pointer(unsafe.StringData(s)), i))[:])
		// Flipping bit 1 moves the quote below the space, next to the control characters.
		m := (((w ^ ones*2) - ones*0x21) | ((w ^ ones*'\\') - ones) | w) & highs
		if m != 0 {
			return i + bits.TrailingZeros64(m)>>3
		}
	}
	return i
}

func digitsEnd(s string, i int) int {
	for at(s, i)-'0' <= 9 {
		i++
	}
	return i
}

func isHex(c byte) bool { return c-'0' <= 9 || (c|0x20)-'a' <= 5 }

// scan fills t with the value at offset i of s, and returns where that ends or
// where the fault is. After tapeFull it can go on: i is then the offset that it
// returned, and n the index of the last entry to keep. Otherwise n is 0.
//
// It is a state machine with a label for each state. It jumps and never calls,
// apart from what is inlined, so that its variables stay in registers. With a
// single real call in it, it takes half as long again.
func (m *machine) scan(s string, t []entry, i, n int) (int, fault) {
	if len(t) == 0 {
		return 0, tapeFull
	}
	var c byte
	e := &t[0]
	if m.open != 0 {
		goto element
	}
	*e = entry{meta: single}

value:
	e.val = uint32(i)
	c = at(s, i)
	if c == '"' {
		e.meta |= uint32(String)
		i = plainEnd(s, i+1)
		if at(s, i) != '"' {
			m.inName = false
			goto text
		}
		i++
		goto ended
	}
	if c-'0' <= 9 || c == '-' {
		goto number
	}
	if c|0x20 == '{' { // or '['
		goto opening
	}
	if isSpace(c) {
		i++
		goto value
	}
	{
		word, kind := "null", Null
		switch c {
		case 't':
			word, kind = "true", True
		case 'f':
			word, kind = "false", False
		}
		e.meta |= uint32(kind)
		for j := range len(word) {
			if at(s, i) != word[j] {
				return i, noValue
			}
			i++
		}
	}

ended:
	e.end = uint32(i)
after:
	if m.closer == 0 {
		return i, noFault
	}
	c = at(s, i)
	if c != ',' {
		if c == m.closer {
			goto closing
		}
		if !isSpace(c) {
			return i, noComma
		}
		i++
		goto after
	}
	i++

element:
	n++
	if uint(n) >= uint(len(t)) {
		return i, tapeFull
	}
	e = &t[n]
	e.meta = single
	if m.closer != '}' {
		e.key, e.keyEnd = 0, 0
		goto value
	}
	for at(s, i) != '"' {
		if !isSpace(at(s, i)) {
			return i, noName
		}
		i++
	}
	i++
	e.key = uint32(i)
	i = plainEnd(s, i)
	if at(s, i) != '"' {
		m.inName = true
		goto text
	}
named:
	e.keyEnd = uint32(i)
	for i++; at(s, i) != ':'; i++ {
		if !isSpace(at(s, i)) {
			return i, noColon
		}
	}
	i++
	goto value

opening:
	m.levelsLeft--
	if m.levelsLeft < 0 {
		return i, tooDeep
	}
	e.meta |= uint32(Array) + uint32(c>>5&1) // '{' has that bit, and makes an Object
	e.end = m.open
	m.open = uint32(n + 1)
	m.closer = c + 2 // in ASCII, each closing bracket comes two after its opening one
	i++
	for isSpace(at(s, i)) {
		i++
	}
	if at(s, i) != m.closer {
		goto element
	}
closing:
	i++
	m.levelsLeft++
	e = &t[m.open-1]
	e.meta += (uint32(n+1) - m.open) << sizeShift
	m.open, m.closer = e.end, 0
	if m.open > 0 {
		m.closer = s[t[m.open-1].val] + 2
	}
	goto ended

number:
	e.meta |= uint32(Number)
	if c == '-' {
		i++
	}
	c = at(s, i)
	if c-'0' > 9 {
		return i, noDigit
	}
	i++
	if c != '0' {
		i = digitsEnd(s, i)
	}
	if at(s, i) == '.' {
		i++
		if at(s, i)-'0' > 9 {
			return i, noDigit
		}
		e.meta |= fraction
		i = digitsEnd(s, i+1)
	}
	if at(s, i)|0x20 == 'e' {
		i++
		if at(s, i) == '+' || at(s, i) == '-' {
			i++
		}
		if at(s, i)-'0' > 9 {
			return i, noDigit
		}
		e.meta |= fraction
		i = digitsEnd(s, i+1)
	}
	goto ended

text: // the rest of a name or string that is not all plain
	c = at(s, i)
	switch {
	case c == '"' && m.inName:
		goto named
	case c == '"':
		i++
		goto ended
	case c == '\\':
		if m.inName {
			e.meta |= escapedKey
		} else {
			e.meta |= escapedVal
		}
		i++
		switch at(s, i) {
		case '"', '\\', '/', 'b', 'f', 'n', 'r', 't':
		case 'u':
			for range 4 {
				i++
				if !isHex(at(s, i)) {
					return i, badEscape
				}
			}
		default:
			return i, badEscape
		}
		i++
	case c < ' ':
		return i, control
	case c < 0x80:
		i++
	default:
		for at(s, i) >= 0x80 {
			// The ranges are those of RFC 3629, which leave out long forms and surrogates.
			c = s[i]
			size, low, high := 2+int(c>>5&1)+int(c>>5&(c>>4)&1), byte(0x80), byte(0xbf)
			switch c {
			case 0xe0:
				low = 0xa0
			case 0xed:
				high = 0x9f
			case 0xf0:
				low = 0x90
			case 0xf4:
				high = 0x8f
			}
			if c < 0xc2 || c > 0xf4 || at(s, i+1) < low || at(s, i+1) > high || size > 2 && at(s, i+2)>>6 != 2 || size > 3 && at(s, i+3)>>6 != 2 {
				return i, notUTF8
			}
			i += size
		}
	}
	i = plainEnd(s, i)
	goto text
}
