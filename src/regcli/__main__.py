from regcli.cli.main import run

run()
