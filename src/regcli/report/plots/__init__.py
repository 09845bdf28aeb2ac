"""Computing the numbers behind each chart, and drawing them as text or as an image."""
