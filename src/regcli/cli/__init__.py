"""The command line, which is the only part of the package that prints or exits.

`process.run` is the entry point, and `main` chooses a command. Each command has its own module.

Help and usage errors must appear at once, so nothing here loads numpy when
it is imported. The commands import the rest of the package inside their functions.

Throughout the package, `params` is click's mapping from the name of each option to its value.
"""
