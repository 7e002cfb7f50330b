// Package parquet writes rows to Hive-partitioned Parquet tables, exactly once.
package parquet

// metaFolder holds the bookkeeping in a destination. No table may have this name.
const metaFolder = "_etl"
