from fxbt.cli.main import main

main()
