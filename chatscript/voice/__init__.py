"""Spoken chat: listening, recognising phrases, and text fit to be read aloud."""
