// A value twelve levels down, and a subtree kept as JSON.
const low = this.In.In.In.In.In.In.In.In.In.In;
loadToLeaves(noPartition(), { Size: low.In.In.Size, Label: low.In.Label, Rest: low });
