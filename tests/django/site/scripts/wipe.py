"""A script that does its work as it is imported."""

from functools import cache

from shop.models import note


@cache
def main():
    note("undeclared", "imported")


main()
