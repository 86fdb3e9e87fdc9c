"""parallel(batch=True): items run in rounds, and each round's cache misses go to the Batch API."""
