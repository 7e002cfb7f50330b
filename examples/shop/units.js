// The units sold of each product.
map('Orders', order => order.Lines.map(line => ({ Product: line.Product, Units: line.Quantity })));

groupBy(entry => entry.Product).aggregate(group => ({
  Product: group.key,
  Units: group.values.reduce((sum, entry) => sum + entry.Units, 0),
}));
