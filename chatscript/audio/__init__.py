"""This machine's microphone, speakers and voice."""
