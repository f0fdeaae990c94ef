"""Tasks outside tasks.py, in a module that nothing else imports."""

from shop.framework import task
from shop.framework import task as background


@task()
def total(*numbers):
    return sum(numbers)


@background
def unrecognisable():
    pass
