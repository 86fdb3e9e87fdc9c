"""Assistant, and assistants.yaml, whose entries name built-in tools."""
