// Package sales is the transform of the lines job as a user would write it: one row per order line, with three lookups.
package sales

import (
	"context"
	"time"

	"github.com/etl/etl"
	"github.com/etl/etl/transform"
)

// Transforms returns the job's only transform.
func Transforms() []etl.Transform {
	return []etl.Transform{{Collections: []string{"Orders"}, Transformer: transform.Typed(lines)}}
}

type order struct {
	ID        string `etl:",id"`
	Company   string
	OrderedAt time.Time
	Lines     []struct {
		Product      string
		PricePerUnit float64
		Quantity     int64
		Discount     float64
	}
}

// named is a company, a product or a category.
type named struct {
	Name     string
	Category string
}

type sale struct {
	Year       int    `etl:"year,partition"`
	Month      int    `etl:"month,partition"`
	OrderID    string `etl:"OrderId"`
	OrderYear  int
	OrderMonth int
	Buyer      string `etl:",nullzero"`
	ItemID     string `etl:"ItemId"`
	Item       string `etl:",nullzero"`
	ItemGroup  string `etl:",nullzero"`
	Units      int64
	Price      float64
	Rebate     float64
	Gross      float64
	Net        float64
}

var (
	sales   = transform.NewTable[sale]("Sales")
	related = transform.NewLookup[named]()
)

// find gives an empty name for a document that does not exist.
func find(ctx context.Context, out *etl.Output, id string) (named, error) {
	doc, err := related.Load(ctx, out, id)
	if doc == nil {
		return named{}, err
	}
	return *doc, nil
}

func lines(ctx context.Context, o *order, out *etl.Output) error {
	if len(o.Lines) == 0 {
		return nil
	}
	buyer, err := find(ctx, out, o.Company)
	if err != nil {
		return err
	}
	year, month, _ := o.OrderedAt.Date()
	for _, line := range o.Lines {
		item, err := find(ctx, out, line.Product)
		if err != nil {
			return err
		}
		group, err := find(ctx, out, item.Category)
		if err != nil {
			return err
		}
		gross := line.PricePerUnit * float64(line.Quantity)
		sales.Write(out, &sale{
			Year: year, Month: int(month), OrderID: o.ID, OrderYear: year, OrderMonth: int(month),
			Buyer: buyer.Name, ItemID: line.Product, Item: item.Name, ItemGroup: group.Name,
			Units: line.Quantity, Price: line.PricePerUnit, Rebate: line.Discount, Gross: gross, Net: gross * (1 - line.Discount),
		})
	}
	return nil
}
