"""How results are shown: documents, the formats that they are written in, and plots."""
