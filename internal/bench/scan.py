# Reads whole tables with Polars, in turns. Prints the rows and the median seconds of each.
import statistics, sys, time
import polars

format, *folders = sys.argv[1:]


def scan(folder):
    if format == "iceberg":
        from pyiceberg.table import StaticTable

        return polars.scan_iceberg(StaticTable.from_metadata(folder))
    if format == "plain":
        return polars.scan_parquet(folder + "/**/*.parquet", hive_partitioning=True)
    return polars.scan_delta(folder)


rows, times = {}, {folder: [] for folder in folders}
for _ in range(3):
    for folder in folders:
        start = time.perf_counter()
        rows[folder] = scan(folder).collect().height
        times[folder].append(time.perf_counter() - start)
for folder in folders:
    print(rows[folder], statistics.median(times[folder]))
