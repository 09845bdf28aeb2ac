"""Results to terminal text, JSON, CSV, Markdown, LaTeX, plots and HTML. Computes no statistic."""
