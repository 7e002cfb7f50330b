package backtrack

import (
	"math"

	"github.com/dlclark/regexp2/v2/syntax"
)

// Bound returns a number of moves that no search of a text of that length exceeds. It may be infinite.
func (p *Pattern) Bound(length int) float64 {
	starts := float64(length + 1)
	return starts * worstCase(p.root, starts, true).moves
}

// A cost is the most that a part of a pattern can take at one position.
type cost struct {
	// ways is in how many ways it can match. All that follows is tried for each.
	ways float64
	// moves is what it takes to go through them all.
	moves float64
}

// worstCase gives the cost of n in a text of that length. last says that the pattern ends with n.
func worstCase(n *syntax.RegexNode, length float64, last bool) cost {
	least := float64(n.M)
	most := max(least, min(float64(n.N), length))
	switch {
	case n.IsOneloopFamily() || n.IsNotoneloopFamily() || n.IsSetloopFamily():
		if last {
			// Whatever it reads beyond its minimum is part of a match, and is not read again.
			return cost{1, least + 2}
		}
		if isAtomic(n) {
			return cost{1, most + 1}
		}
		return cost{most - least + 1, 2*most + 1}
	case n.T == syntax.NtRef:
		return cost{1, length}
	case n.T == syntax.NtLoop || n.T == syntax.NtLazyloop:
		body := worstCase(n.Children[0], length, false)
		paths := math.Pow(body.ways, most)
		return cost{(most - least + 1) * paths, (most + 1) * paths * (body.moves + 1)}
	case n.T == syntax.NtAlternate || n.T == syntax.NtBackRefCond || n.T == syntax.NtExprCond:
		var total cost
		for _, child := range n.Children {
			c := worstCase(child, length, last)
			total = cost{total.ways + c.ways, total.moves + c.moves}
		}
		return total
	case n.T == syntax.NtPosLook || n.T == syntax.NtNegLook || n.T == syntax.NtAtomic:
		return cost{1, worstCase(n.Children[0], length, last && n.T == syntax.NtAtomic).moves}
	case len(n.Children) == 0:
		return cost{1, float64(len(n.Str) + 2)}
	}
	total := cost{ways: 1}
	for i, child := range n.Children {
		c := worstCase(child, length, last && i == len(n.Children)-1)
		total = cost{total.ways * c.ways, total.moves + total.ways*c.moves}
	}
	return total
}
