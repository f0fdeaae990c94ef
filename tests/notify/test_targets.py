"""When a target is due."""

from runner.notify.targets import after_sending, due_at, target

NOW = 10**12
HOOK = target("notify", "json://example.org")._replace(first_at=NOW, last_at=NOW)


def test_alerts_gather_until_it_is_quiet_but_not_for_ever():
    assert due_at(HOOK, NOW) == NOW + 3000
    assert due_at(HOOK._replace(last_at=NOW + 29_000), NOW + 29_000) == NOW + 30_000
    assert due_at(HOOK, NOW, hurry=True) <= NOW
    assert due_at(HOOK._replace(held_until=NOW + 5), NOW, hurry=True) == NOW + 5


def test_retries_back_off_to_five_minutes():
    hook, waits = HOOK, []
    for _ in range(100):
        hook = after_sending(hook, 0, True, NOW)
        waits.append((hook.retry_at - NOW) // 1000)
    assert (waits[:4], waits[-1]) == ([2, 4, 8, 16], 300)
    assert after_sending(hook, 1, False, NOW).failures == 0


def test_a_long_outage_gets_ten_messages_and_then_one_in_two_minutes():
    hook, sent = HOOK._replace(first_at=0, last_at=0), []
    for second in range(600):
        if due_at(hook, now := NOW + second * 1000) <= now:
            hook = after_sending(hook, 1, False, now)
            sent.append(second)
    assert sent == [*range(10), 120, 240, 360, 480]


def test_a_clock_that_was_set_back_holds_up_nothing():
    hook = after_sending(HOOK, 1, True, NOW)._replace(held_until=NOW)
    assert due_at(hook, NOW - 86_400_000) <= NOW - 86_400_000
