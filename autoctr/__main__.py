from autoctr.cli.main import main

main()
