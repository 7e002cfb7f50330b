// Array methods and arrow functions.
const units = this.Lines.reduce((sum, line) => sum + line.Quantity, 0);
this.Lines.filter(line => line.Discount > 0).forEach(line => {
  loadToOffers(partitionBy(['country', this.ShipTo.Country]), { Item: `${line.Product}: ${line.ProductName}`, Share: line.Quantity / units });
});
