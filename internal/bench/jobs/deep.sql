COPY (
  SELECT id AS _id, (low->>'$.In.In.Size')::BIGINT AS Size, low->>'$.In.Label' AS Label, low::VARCHAR AS Rest
  FROM (SELECT json->>'$."@metadata"."@id"' AS id, json->'$.In.In.In.In.In.In.In.In.In.In' AS low FROM read_ndjson_objects('Trees.jsonl'))
) TO 'duckdb-out/Leaves' (FORMAT parquet, COMPRESSION snappy, PER_THREAD_OUTPUT, OVERWRITE);
