"""Tool calls: the tools' definitions, their part in cache keys, and their execution."""
