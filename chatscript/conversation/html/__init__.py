"""A conversation as HTML, for notebooks and for the show command."""
