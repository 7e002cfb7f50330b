package decode

import (
	"io"
	"sync"

	"github.com/etl/etl/source/file/internal/csvjson"
	"github.com/etl/etl/source/file/internal/folder"
)

// tables remembers how the latest CSV files are read, since a pass opens a file several times.
type tables struct {
	mu     sync.Mutex
	byFile map[folder.File]*csvjson.Table
}

// inspect returns how to read a CSV file. isUTF16 means that its text is already decoded.
func (p *Pool) inspect(f folder.File, isUTF16 bool) (*csvjson.Table, error) {
	const maxKept = 256
	p.tables.mu.Lock()
	defer p.tables.mu.Unlock()
	if table := p.tables.byFile[f]; table != nil {
		return table, nil
	}
	_, extension := folder.SplitName(f.Name)
	file := csvjson.File{Options: p.CSV, Tabs: extension == ".tsv", Excluded: p.Exclude.Fields(folder.Collection(f.Name)), MaxRowBytes: p.MaxBytes}
	if isUTF16 {
		file.Encoding = ""
	}
	var opened []*Text
	table, err := csvjson.Inspect(file, func() (io.Reader, error) {
		text, err := p.openText(f)
		if err == nil {
			opened = append(opened, text)
		}
		return text, err
	})
	for _, text := range opened {
		text.Close()
		if err == nil {
			err = text.raw.err
		}
	}
	if err != nil {
		return nil, err
	}
	p.Unmatched.Note(folder.Collection(f.Name), table.HasColumn)
	for _, warning := range table.Warnings {
		p.Warn(f.Name, warning)
	}
	if p.tables.byFile == nil || len(p.tables.byFile) == maxKept {
		p.tables.byFile = map[folder.File]*csvjson.Table{}
	}
	p.tables.byFile[f] = table
	return table, nil
}
