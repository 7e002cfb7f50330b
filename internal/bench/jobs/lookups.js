// Half as many distinct lookups as documents.
const member = load(this.Member);
loadToVisits(noPartition(), { Seconds: this.Seconds, Member: member.Name, City: member.Address.City });
