COPY (
  SELECT "@metadata"."@id" AS _id, upper(Title) AS Title, Body, Body[:40] AS Teaser, Lang AS lang
  FROM read_json('Articles.jsonl', columns = {"@metadata": 'STRUCT("@id" VARCHAR)', Title: 'VARCHAR', Body: 'VARCHAR', Lang: 'VARCHAR'})
) TO 'duckdb-out/Articles' (FORMAT parquet, COMPRESSION snappy, PARTITION_BY (lang), OVERWRITE);
