COPY (
  SELECT v."@metadata"."@id" AS _id, Seconds, m.Name AS Member, m.Address.City AS City
  FROM read_json('Visits.jsonl', columns = {"@metadata": 'STRUCT("@id" VARCHAR)', Member: 'VARCHAR', Seconds: 'BIGINT'}) v
  LEFT JOIN read_json('Members.jsonl', columns = {"@metadata": 'STRUCT("@id" VARCHAR)', Name: 'VARCHAR', Address: 'STRUCT(City VARCHAR)'}) m
    ON m."@metadata"."@id" = v.Member
) TO 'duckdb-out/Visits' (FORMAT parquet, COMPRESSION snappy, PER_THREAD_OUTPUT, OVERWRITE);
