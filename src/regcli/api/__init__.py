"""The Python API, on the same commands as the shell. It never prints or exits."""
