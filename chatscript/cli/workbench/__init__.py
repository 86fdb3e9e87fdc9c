"""The logic of the commands that inspect and change recordings."""
