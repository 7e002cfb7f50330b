COPY (
  SELECT "@metadata"."@id" AS _id, COLUMNS('^N') * 2 FROM read_json('Wide.jsonl')
) TO 'duckdb-out/Doubled' (FORMAT parquet, COMPRESSION snappy, PER_THREAD_OUTPUT, OVERWRITE);
