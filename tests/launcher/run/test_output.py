import random

from runner.launcher.journal import MAX_IN_FLIGHT_BYTES
from runner.launcher.protocol import OUTPUT_HEAD, OUTPUT_TAIL, Output
from runner.launcher.run.mask import Mask


def test_a_flood_keeps_its_start_and_its_end_in_flat_memory(rig):
    result = rig.run(rig.command("printf start; head -c 1000000000 /dev/zero; printf '\\377end'"))
    chunks = [event for event in result.events if isinstance(event, Output)]
    total = 1_000_000_009
    assert b"".join(c.data for c in chunks if c.offset < OUTPUT_HEAD) == b"start".ljust(OUTPUT_HEAD, b"\0")
    tail = b"".join(c.data[max(total - OUTPUT_TAIL - c.offset, 0) :] for c in chunks)
    assert tail == b"\xffend".rjust(OUTPUT_TAIL, b"\0")
    assert chunks[-1].offset + len(chunks[-1].data) == total
    assert sum(len(c.data) for c in chunks) < 100_000_000
    assert rig.launcher.memory_info().rss < 100_000_000


def test_the_tail_stays_live(rig):
    run = rig.start(rig.command(f"head -c {OUTPUT_HEAD + 10} /dev/zero; echo still here; sleep 99"))
    assert rig.printed(run, "still here").endswith("\0still here\n")


def test_what_is_unacknowledged_is_bounded_and_nothing_is_lost(rig):
    rig.acknowledging = False
    runs = [rig.start(rig.command(f"head -c 4000000 /dev/zero; touch done{n}")) for n in range(8)]
    rig.until(lambda: len(list(rig.root.glob("done*"))) == 8)
    rig.until(lambda: not rig.pump(0.2))
    assert sum(len(rig.so_far(run).out) for run in runs) < 2 * MAX_IN_FLIGHT_BYTES
    rig.acknowledging = True
    assert [len(rig.wait(run).out) for run in runs] == [4_000_000] * 8
    rig.until(lambda: len(list(rig.root.glob("launchers/*/journal.*"))) == 1)


def test_a_secret_is_masked_across_writes_and_in_the_error(rig):
    text = """
        import os, sys, time
        for letter in "a " + os.environ["KEY"] + " hun":
            print(letter, end="")
            time.sleep(0.003)
        raise KeyError(os.environ["KEY"])
    """
    result = rig.run(rig.program("a.py", text, env={"KEY": "hunter2", "NONE": ""}, secrets=("KEY", "NONE")))
    assert (result.out, result.message) == ("a *** hun", "KeyError: '***'")
    assert "hunter2" not in result.err + result.stderr_tail


def test_masking_does_not_depend_on_where_writes_end():
    rng = random.Random(1)
    for _ in range(3000):
        secrets = [bytes(rng.choices(b"abc", k=rng.randint(1, 5))) for _ in range(rng.randint(1, 3))]
        mask, text = Mask(secrets), bytes(rng.choices(b"abc", k=30))
        cuts = [0, *sorted(rng.sample(range(30), 8)), 30]
        shown = held = b""
        for start, end in zip(cuts, cuts[1:], strict=False):
            safe, held = mask.apply(held + text[start:end], last=False)
            shown += safe
        shown += mask.apply(held, last=True)[0]
        assert shown == mask.apply(text, last=True)[0]
        assert not any(secret in shown for secret in secrets)
