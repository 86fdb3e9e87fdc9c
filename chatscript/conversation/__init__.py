"""Conversation and its turn: the loop that requests replies and runs tool calls."""
