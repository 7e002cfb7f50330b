// A row built in a loop, from the numbers among 200 fields.
const row = {};
for (const name of Object.keys(this)) {
  if (name.startsWith('N')) row[name] = this[name] * 2;
}
loadToDoubled(noPartition(), row);
