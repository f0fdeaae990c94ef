"""Code that knows nothing of tasks."""

import time

from shop.models import note


class CardDeclined(Exception):
    pass


def charge(customer, order, card="good"):
    note(customer, f"begin {order}")
    time.sleep(0.05)
    note(customer, f"end {order}")
    if card != "good":
        raise CardDeclined(f"order {order}")
