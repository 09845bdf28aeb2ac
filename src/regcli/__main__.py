from regcli.cli.process import run

run()
