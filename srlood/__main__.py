"""`python -m srlood`"""

from srlood.cli import main

main()
