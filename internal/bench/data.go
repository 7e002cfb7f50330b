package main

import (
	"bufio"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const companies, products, categories = 5000, 1000, 8

// generator writes invented data as JSON Lines, one file per collection.
type generator struct {
	*rand.Rand
	dir          string
	words        []string
	productLines []string // the fixed start of each product's order lines
	// lines has the number of lines in each order, as last written.
	lines map[int]int
	err   error
}

func newGenerator(dir string) *generator {
	return &generator{
		Rand: rand.New(rand.NewPCG(1, 1)), dir: dir, lines: map[int]int{}, err: os.MkdirAll(dir, 0o755),
		words: strings.Fields("Alder Birch Cedar Côte Dune Elm Fjord Grön Heath Isle Juniper Kelp Larch Moor Nordic Oak"),
	}
}

// write appends count documents. body gives the members of number n, and id may choose that number.
func (g *generator) write(collection string, count int, id func(i int) int, body func(n int) string) {
	f, err := os.OpenFile(filepath.Join(g.dir, collection+".jsonl"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644)
	if err != nil {
		g.err = err
		return
	}
	w := bufio.NewWriterSize(f, 1<<20)
	for i := range count {
		n := id(i)
		fmt.Fprintf(w, `{%s,"@metadata":{"@id":"%s/%d-A","@collection":%q}}`+"\n", body(n), strings.ToLower(collection), n, collection)
	}
	// Unwritten pages would otherwise be flushed during somebody's timed run.
	g.err = errors.Join(g.err, w.Flush(), f.Sync(), f.Close())
}

func inOrder(i int) int { return i + 1 }

func (g *generator) between(low, high int) int { return low + g.IntN(high-low+1) }

func (g *generator) name(words int) string {
	parts := make([]string, words)
	for i := range parts {
		parts[i] = g.words[g.IntN(len(g.words))]
	}
	return strings.Join(parts, " ")
}

func (g *generator) address() string {
	countries := [...]string{"Austria", "Brazil", "Canada", "Denmark", "France", "Germany", "México", "Sweden", "UK", "USA"}
	return fmt.Sprintf(`{"Line1":"%d %s Street","Line2":null,"City":%q,"PostalCode":"%05d","Country":%q}`,
		g.between(1, 999), g.name(2), g.name(1), g.IntN(100000), countries[g.IntN(len(countries))])
}

func (g *generator) party(int) string {
	return fmt.Sprintf(`"Name":%q,"Address":%s`, g.name(3), g.address())
}

func (g *generator) order(n int) string {
	const stamp = "2006-01-02T15:04:05.0000000"
	at := time.Date(2024, 1, 1, 0, 0, g.IntN(731*86400), 0, time.UTC)
	lines := make([]string, g.between(0, 6))
	g.lines[n] = len(lines)
	for i := range lines {
		lines[i] = fmt.Sprintf(`%s"Quantity":%d,"Discount":%v}`, g.productLines[g.IntN(products)], g.between(1, 60), [...]float64{0, 0, 0, 0.05, 0.1, 0.25}[g.IntN(6)])
	}
	return fmt.Sprintf(`"Company":"companies/%d-A","Employee":"employees/%d-A","OrderedAt":%q,"RequireAt":%q,"ShipTo":%s,"ShipVia":"shippers/%d-A","Freight":%v,"Lines":[%s]`,
		g.between(1, companies), g.between(1, 9), at.Format(stamp), at.AddDate(0, 0, 28).Format(stamp), g.address(),
		g.between(1, 3), float64(g.IntN(50001))/100, strings.Join(lines, ","))
}

// shop writes orders with their companies, products and categories.
func (g *generator) shop(orders int) {
	g.write("Categories", categories, inOrder, func(int) string { return fmt.Sprintf(`"Name":%q,"Description":%q`, g.name(1), g.name(5)) })
	g.write("Companies", companies, inOrder, g.party)
	g.write("Products", products, inOrder, func(n int) string {
		name, price := g.name(2), float64(g.between(250, 26000))/100
		g.productLines = append(g.productLines, fmt.Sprintf(`{"Product":"products/%d-A","ProductName":%q,"PricePerUnit":%v,`, n, name, price))
		return fmt.Sprintf(`"Name":%q,"Category":"categories/%d-A","PricePerUnit":%v,"UnitsInStock":%d`, name, g.between(1, categories), price, g.IntN(121))
	})
	g.write("Orders", orders, inOrder, g.order)
}

// The other data sets take about as many bytes as that many orders, or fewer.

func (g *generator) wide(orders int) {
	g.write("Wide", orders/5, inOrder, func(int) string {
		fields := make([]string, 0, 200)
		for i := range 50 {
			fields = append(fields, fmt.Sprintf(`"N%d":%d,"Nf%d":%v,"S%d":%q,"B%d":%v`, i, g.IntN(100000), i, float64(g.IntN(100000))/100, i, g.name(2), i, g.IntN(2) == 0))
		}
		return strings.Join(fields, ",")
	})
}

func (g *generator) articles(orders int) {
	g.write("Articles", orders/10, inOrder, func(int) string {
		paragraphs := make([]string, g.between(2, 30))
		for i := range paragraphs {
			paragraphs[i] = fmt.Sprintf(`%s "%s" %d.`, g.name(60), g.name(3), g.Uint32())
		}
		return fmt.Sprintf(`"Title":%q,"Lang":%q,"Body":%q`, g.name(5), [...]string{"da", "en", "fr"}[g.IntN(3)], strings.Join(paragraphs, "\n"))
	})
}

func (g *generator) trees(orders int) {
	g.write("Trees", orders, inOrder, func(int) string {
		var b strings.Builder
		for range 13 {
			fmt.Fprintf(&b, `"Label":%q,"Size":%d,"Tags":[%d,%d],"In":{`, g.name(1), g.IntN(1000), g.IntN(10), g.IntN(10))
		}
		return b.String() + strings.Repeat("}", 13)
	})
}

func (g *generator) visits(orders int) {
	members := max(orders/2, 1)
	g.write("Members", members, inOrder, g.party)
	g.write("Visits", orders, inOrder, func(n int) string {
		return fmt.Sprintf(`"Member":"members/%d-A","Seconds":%d`, n*7919%members+1, g.IntN(3600))
	})
}
