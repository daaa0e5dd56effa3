from tilepad.cli import main

main()
