from cas.cli.main import main

main()
