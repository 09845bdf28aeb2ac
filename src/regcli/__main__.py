"""Run the command as `python -m regcli`."""

from regcli.cli.process import run

run()
