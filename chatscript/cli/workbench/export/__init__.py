"""Exports a transcript as text, Markdown, JSON, HTML or a script."""
