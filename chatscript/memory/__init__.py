"""Memories decide what a model is sent. They never shorten the history or the transcript."""
