COPY (
  SELECT id AS _id, line.Product || ': ' || line.ProductName AS Item, line.Quantity / units AS Share, country
  FROM (
    SELECT "@metadata"."@id" AS id, ShipTo.Country AS country, list_sum([l.Quantity FOR l IN Lines]) AS units, unnest(Lines) AS line
    FROM read_json('Orders.jsonl', columns = {
      "@metadata": 'STRUCT("@id" VARCHAR)', ShipTo: 'STRUCT(Country VARCHAR)',
      Lines: 'STRUCT(Product VARCHAR, ProductName VARCHAR, Quantity BIGINT, Discount DOUBLE)[]'}))
  WHERE line.Discount > 0
) TO 'duckdb-out/Offers' (FORMAT parquet, COMPRESSION snappy, PARTITION_BY (country), OVERWRITE);
