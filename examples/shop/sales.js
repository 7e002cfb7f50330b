// One row for each order line, in a folder for each month.
const ordered = new Date(this.OrderedAt);
const customer = load(this.Customer);

for (const line of this.Lines) {
  const product = load(line.Product);
  loadToSales(partitionBy(['year', ordered.getFullYear()], ['month', ordered.getMonth() + 1]), {
    OrderedAt: ordered,
    Customer: customer.Name,
    Country: customer.Country,
    Product: product.Name,
    Category: product.Category,
    Quantity: line.Quantity,
    Total: line.Quantity * line.Price,
  });
}
