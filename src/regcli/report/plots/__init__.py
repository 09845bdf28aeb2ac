"""This package computes the numbers behind each chart, and draws them as text or as an image."""
