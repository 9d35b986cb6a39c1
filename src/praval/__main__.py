from praval.cli import main

main()
