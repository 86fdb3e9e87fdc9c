"""Transcripts: their lines, their YAML files, their versions, and when they are written."""
