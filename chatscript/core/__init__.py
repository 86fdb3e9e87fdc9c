"""Values, settings and the run: what every other package builds on."""
