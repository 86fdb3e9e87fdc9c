"""Recording and replaying: keys, takes, the cache and transcripts."""
