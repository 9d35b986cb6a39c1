"""`python -m praval` is the `praval` command."""

from praval.cli import main

main()
