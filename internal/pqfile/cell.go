package pqfile

import (
	"encoding/binary"
	"math/bits"

	"github.com/etl/etl"
)

// A list or a struct travels as one text, a nested cell, so that a [Batch] has one
// vector for each column whatever its type. The cell is a sequence of tokens. A list is
// an open token, its items and a close token. A struct is the same, with its fields in
// the column's order. It may close early, and then the remaining fields are null. So a
// cell stays valid when its column gains a field at the end, or a null leaf gets a type.
//
// Each token starts with a tag byte. A word's tag is wordTag plus the number of its low
// bytes that follow. A text's tag is followed by its length as a varint, and its bytes.

// TokenKind tells the tokens of a nested cell apart.
type TokenKind uint8

// The kinds of tokens. Each is also its token's tag.
const (
	NullToken TokenKind = iota
	OpenToken
	CloseToken
	TextToken
	WordToken
)

const wordTag = byte(WordToken)

// Token is one step through a nested cell. A leaf has the Word that a [Vector] would
// have for it, or, for the kinds that [IsText], the Text that this would refer to.
type Token struct {
	Kind TokenKind
	Word uint64
	Text string
}

// IsText reports whether the cells of a kind refer to [Texts].
func IsText(k etl.Kind) bool {
	return k == etl.KindString || k == etl.KindBinary || k == etl.KindDecimal || k == etl.KindJSON || isNested(k)
}

func isNested(k etl.Kind) bool { return k == etl.KindList || k == etl.KindStruct }

// CellBuilder encodes one nested cell after another. The zero value is ready.
type CellBuilder struct{ cell []byte }

// Reset starts a new cell.
func (b *CellBuilder) Reset() { b.cell = b.cell[:0] }

// Cell returns the cell, for [Texts.AddBinary]. It is valid until the builder is used again.
func (b *CellBuilder) Cell() string { return view(b.cell) }

// Open starts a list or a struct.
func (b *CellBuilder) Open() { b.cell = append(b.cell, byte(OpenToken)) }

// Close ends the innermost list or struct.
func (b *CellBuilder) Close() { b.cell = append(b.cell, byte(CloseToken)) }

// Null adds a null of any type.
func (b *CellBuilder) Null() { b.cell = append(b.cell, byte(NullToken)) }

// Word adds a bool, number, date or timestamp.
func (b *CellBuilder) Word(word uint64) {
	size := (bits.Len64(word) + 7) / 8
	end := len(b.cell) + 1 + size
	b.cell = binary.LittleEndian.AppendUint64(append(b.cell, wordTag+byte(size)), word)[:end]
}

// Text adds a string, JSON, binary or a decimal.
func (b *CellBuilder) Text(text string) {
	b.cell = binary.AppendUvarint(append(b.cell, byte(TextToken)), uint64(len(text)))
	b.cell = append(b.cell, text...)
}

// Value adds a value that is already encoded, such as a result of [CellReader.Value].
func (b *CellBuilder) Value(cell string) { b.cell = append(b.cell, cell...) }

// CellReader decodes a nested cell. Cells never leave the process, so it trusts them to be well formed.
type CellReader struct{ rest string }

// NewCellReader returns a reader at the start of a cell.
func NewCellReader(cell string) CellReader { return CellReader{cell} }

// More reports whether the innermost open list or struct has another member.
func (r *CellReader) More() bool { return r.rest[0] != byte(CloseToken) }

// Next returns the next token. Its Text is a part of the cell.
func (r *CellReader) Next() Token {
	tag := r.take(1)[0]
	switch {
	case tag >= wordTag:
		var word [8]byte
		copy(word[:], r.take(int(tag-wordTag)))
		return Token{Kind: WordToken, Word: binary.LittleEndian.Uint64(word[:])}
	case tag == byte(TextToken):
		length, size := binary.Uvarint([]byte(r.rest[:min(len(r.rest), binary.MaxVarintLen32)]))
		return Token{Kind: TextToken, Text: r.take(size + int(length))[size:]}
	default:
		return Token{Kind: TokenKind(tag)}
	}
}

func (r *CellReader) take(n int) (taken string) {
	taken, r.rest = r.rest[:n], r.rest[n:]
	return taken
}

// Value passes over the next value with all that it holds, and returns it as a cell of its own.
func (r *CellReader) Value() string {
	start := r.rest
	if r.Next().Kind == OpenToken {
		for r.More() {
			r.Value()
		}
		r.Next()
	}
	return start[:len(start)-len(r.rest)]
}
