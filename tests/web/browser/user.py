"""What the tests do on a page, again and again."""


def button(page, name):
    return page.get_by_role("button", name=name)


def update(page):
    """What the page's timer does, without the wait."""
    page.evaluate("refresh()")
