import pytest


@pytest.mark.parametrize(
    "stderr",
    [
        r"\033[1;31mdisk full\033[0m\n\033[0m",
        r"\033]0;title\007\033[2Kdisk full\r\n",
        r"disk full\n\r 10%%|#    | 1/10 [00:01, 9it/s]\r 20%%|##   | 2/10 [00:02, 1.2s/it]\n",
        r"\rcopying 10%%\rcopying 20%%\r              \rdisk full\n",
        r"copying 10%%\033[1G\033[Kdisk full\n",
        r"disk full\n|\b\b/\b\b-\b\b",
        r"disk full\n" + r"\rcopying the files, at 10 MB/s" * 2000,
    ],
    ids=["colour", "title", "bar after", "bar before", "erased line", "spinner", "long bar"],
)
def test_colours_and_progress_bars_do_not_hide_the_error(rig, stderr):
    result = rig.run(rig.program("a.sh", f"printf '{stderr}' >&2; exit 1"))
    assert result.message == "disk full (exit code 1)"
    assert "disk full" in result.stderr_tail and not set("\r\033") & set(result.stderr_tail)


def test_an_exceptions_colours_are_left_out(rig):
    assert rig.run(rig.program("a.py", r"raise OSError('\033[31mfull\033[0m')")).message == "OSError: full"
