"""Time each feature on a typical input and on one ten times larger, through the library and the command."""
