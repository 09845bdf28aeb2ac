"""The data behind each chart, and drawing it in a terminal or as an image."""
