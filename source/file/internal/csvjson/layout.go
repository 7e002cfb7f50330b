package csvjson

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// The layout is found from the start of the file.
const (
	sampleBytes = 128 << 10
	sampleRows  = 100
)

// layout is where a file's table lies.
type layout struct {
	dialect
	headerLine int      // 0 if there is no header
	header     []string // its cells as they were read
	// names are those of the columns. A column that the header leaves unnamed has none.
	names []string
	// required is the number of cells that a row must have: up to the last name.
	required int
}

func (t *Table) findLayout(sample []byte) (err error) {
	if bytes.HasPrefix(sample, []byte("PK\x03\x04")) || bytes.HasPrefix(sample, []byte("\xd0\xcf\x11\xe0")) {
		return errors.New("it is a workbook or an archive, not text: save the sheet as CSV")
	}
	t.oldMac = bytes.Count(sample, []byte{'\r'}) > 2*bytes.Count(sample, []byte{'\n'})
	t.separator = cmp.Or(t.file.separator(), hintedSeparator(sample))
	if t.separator == 0 {
		if t.separator, err = t.guessSeparator(sample); err != nil {
			return err
		}
	}
	t.headerLine = t.file.HeaderLine
	if len(t.file.Columns) > 0 {
		t.setNames(t.file.Columns)
		return nil
	}
	sampled := t.sample(sample, t.separator)
	if len(sampled) == 0 && t.headerLine == 0 {
		return nil
	}
	header, err := t.findHeader(sampled)
	if err != nil {
		return err
	}
	t.headerLine, t.header = header.line, header.cells
	t.setNames(header.cells)
	return nil
}

// hintedSeparator reads a first line such as "sep=;", which Excel understands. Without one it returns 0.
func hintedSeparator(sample []byte) rune {
	line, _, _ := bytes.Cut(sample, []byte{'\n'})
	line, _, _ = bytes.Cut(line, []byte{'\r'})
	hint, ok := strings.CutPrefix(string(line), "sep=")
	if options := (Options{Separator: hint}); ok && options.Validate() == nil {
		return options.separator()
	}
	return 0
}

// sample returns the first rows that are not empty, from the header on if its line is known.
func (t *Table) sample(text []byte, separator rune) (sampled []row) {
	d := t.dialect
	d.separator = separator
	all := newRows(bytes.NewReader(text), d, len(text))
	for len(sampled) < sampleRows {
		r, err := all.next()
		if err != nil || r.unended && len(text) == sampleBytes && len(sampled) > 0 {
			break
		}
		if r.filled() > 0 && r.line >= t.file.HeaderLine {
			r.cells = slices.Clone(r.cells)
			sampled = append(sampled, r)
		}
	}
	return sampled
}

// fit is how well a separator divides the sample.
type fit struct {
	separator rune
	// rows have the commonest width. It is 0 unless they are most of those from the first of them on.
	rows, width int
	firstWidth  int // of the very first row
}

func (t *Table) fitOf(sample []byte, separator rune) fit {
	f, sampled := fit{separator: separator}, t.sample(sample, separator)
	counts := map[int]int{}
	for i, r := range sampled {
		width := len(r.cells)
		if i == 0 {
			f.firstWidth = width
		}
		counts[width]++
		if width > 1 && counts[width] > f.rows {
			f.rows, f.width = counts[width], width
		}
	}
	first := slices.IndexFunc(sampled, func(r row) bool { return len(r.cells) == f.width })
	if 2*f.rows <= len(sampled)-first || f.rows == 1 && first > 0 {
		f.rows, f.width = 0, 0
	}
	return f
}

// guessSeparator takes the one that gives the most rows the same width. Where none gives a table, the first row decides.
func (t *Table) guessSeparator(sample []byte) (rune, error) {
	if t.file.Tabs && bytes.IndexByte(sample, '\t') >= 0 {
		return '\t', nil
	}
	separators := ",;\t|"
	if t.file.Tabs {
		separators = "\t,;|" // In a file of one column, the first wins.
	}
	var fits []fit
	for _, separator := range separators {
		fits = append(fits, t.fitOf(sample, separator))
	}
	order := func(a, b fit) int { return cmp.Or(b.rows-a.rows, b.width-a.width, b.firstWidth-a.firstWidth) }
	slices.SortStableFunc(fits, order)
	if best, next := fits[0], fits[1]; best.rows > 0 && order(best, next) == 0 {
		return 0, fmt.Errorf("both %q and %q divide its rows into %d columns: set CSV.Separator (--csv-separator)", best.separator, next.separator, best.width)
	}
	return fits[0].separator, nil
}

// findHeader takes the first row that fills most of the columns in use. A title, or a note about the export, fills fewer.
func (t *Table) findHeader(sampled []row) (row, error) {
	at := 0
	if t.headerLine == 0 {
		at = headerAmong(sampled)
	} else if len(sampled) == 0 || sampled[0].line != t.headerLine {
		return row{}, fmt.Errorf("no row starts on line %d, which CSV.HeaderLine (--csv-header) names", t.headerLine)
	}
	header := sampled[at]
	if header.problem != "" {
		return header, fmt.Errorf("in the header on line %d, %s", header.line, header.problem)
	}
	if t.headerLine == 0 && slices.ContainsFunc(header.cells, looksLikeData) {
		return header, fmt.Errorf("line %d should name the columns, but has a number or a date: name them in CSV.Columns (--csv-columns), "+
			"or give the header's line in CSV.HeaderLine (--csv-header)", header.line)
	}
	if at > 1 || at == 1 && !strings.HasPrefix(sampled[0].cells[0], "sep=") {
		t.warn("line %d is taken for the header, and the lines above it are left out; CSV.HeaderLine (--csv-header) overrides that", header.line)
	}
	return header, nil
}

func headerAmong(sampled []row) int {
	// The middle width passes over a title and over a row with too many cells.
	widths := make([]int, len(sampled))
	for i, r := range sampled {
		widths[i] = len(r.cells)
	}
	slices.Sort(widths)
	inUse, count := make([]bool, widths[len(widths)/2]), 0
	for _, r := range sampled {
		for i := range min(len(r.cells), len(inUse)) {
			if r.cells[i] != "" && !inUse[i] {
				inUse[i] = true
				count++
			}
		}
	}
	return max(0, slices.IndexFunc(sampled, func(r row) bool {
		filled := r.filled()
		if len(r.cells) == 2 && r.cells[0] == "" {
			filled++ // Data frames leave the column of their index unnamed.
		}
		isComment := strings.HasPrefix(r.cells[0], "#") && filled < count
		return 2*filled > count && len(r.cells) >= count-1 && !isComment
	}))
}

// looksLikeData reports whether a cell is unlikely to name a column. A year is a likely name.
func looksLikeData(cell string) bool {
	if year, err := strconv.Atoi(cell); err == nil && year >= 1800 && year <= 2200 {
		return false
	}
	return isNumber(cell) || isISODate(cell)
}

// setNames gives a name that is taken a number, as in price_2.
func (l *layout) setNames(cells []string) {
	taken := map[string]bool{}
	for _, cell := range cells {
		taken[nameOf(cell)] = false
	}
	for i, cell := range cells {
		name := nameOf(cell)
		if name != "" && taken[name] {
			name = freeName(name+"_", 2, taken)
		}
		taken[name] = true
		l.names = append(l.names, name)
		if name != "" {
			l.required = i + 1
		}
	}
}

// nameOf joins the lines of a header cell, which spreadsheets let people wrap.
func nameOf(cell string) string {
	return strings.TrimSpace(strings.Join(strings.FieldsFunc(cell, unicode.IsControl), " "))
}

func freeName(prefix string, number int, taken map[string]bool) string {
	for ; ; number++ {
		name := prefix + strconv.Itoa(number)
		if _, exists := taken[name]; !exists {
			return name
		}
	}
}
