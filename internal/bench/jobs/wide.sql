COPY (
  SELECT "@metadata"."@id" AS _id, * EXCLUDE ("@metadata") FROM read_json('Wide.jsonl')
) TO 'duckdb-out/Wide' (FORMAT parquet, COMPRESSION snappy, PER_THREAD_OUTPUT, OVERWRITE);
