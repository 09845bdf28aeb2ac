"""Results as plain data: records, the glossary of their names, and the saved model."""
