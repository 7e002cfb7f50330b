// 200 columns, copied by passing the document itself.
loadToWide(noPartition(), this);
