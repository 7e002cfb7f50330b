package file

import (
	"log/slog"
	"sync"
)

// warnings logs what a user may not expect of single files: each thing once, and only
// a few for each pass, since a folder may have thousands alike. It is safe for concurrent use.
type warnings struct {
	logger *slog.Logger

	mu     sync.Mutex
	given  map[[2]string]bool
	inPass int
}

func (w *warnings) add(file, warning string) {
	const maxInPass, maxRemembered = 20, 1000
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.given[[2]string{file, warning}] || w.inPass > maxInPass {
		return
	}
	if w.given == nil || len(w.given) == maxRemembered {
		w.given = map[[2]string]bool{}
	}
	w.given[[2]string{file, warning}] = true
	w.inPass++
	if w.inPass > maxInPass {
		w.logger.Warn("further warnings about single files are left out")
	} else {
		w.logger.Warn(warning, "file", file)
	}
}

func (w *warnings) endPass() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.inPass = 0
}
