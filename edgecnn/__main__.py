from edgecnn.cli.app import main

main()
