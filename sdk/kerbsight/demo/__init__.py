"""The demo: a rendered drive through the real pipeline, and one page about it."""
