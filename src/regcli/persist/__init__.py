"""The saved model: its schema and migrations, and the profile of its data."""
