"""Helpers, fixtures and fake servers that the tests share."""
