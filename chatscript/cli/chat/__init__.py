"""The terminal chat: a user interface for `SavedChat`."""
