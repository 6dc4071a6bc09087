from kerbsight.cli import main

main()
