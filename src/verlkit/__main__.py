from verlkit.cli.main import main

main(prog_name="verlkit")
