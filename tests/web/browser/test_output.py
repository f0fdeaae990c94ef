"""A run's output reads as it would in a terminal."""

from playwright.sync_api import expect

from runner.model.text import size
from tests.web.served import gate

LIGHT, DARK = "rgb(215, 220, 230)", "rgb(16, 19, 26)"


def written(page):
    expect(page.locator(".output")).to_have_attribute("data-state", "written")
    return page.locator(".output").text_content()


def test_output_is_live_and_coloured(web, page, visit):
    body = rf"""
        printf '10%%\r99%%\r\n\033]0;title\007\033[38;2;1;200;3mfirst\033[0m caf\303'; {gate("live1")}
        printf '\251 \033[1;38;'; {gate("live2")}; printf '5;196msecond\nthird\033[m plain\n'
    """
    web.add("live.sh", body=body)
    visit(f"/runs/{web.run('live.sh', 'running')['id']}")
    output = page.locator(".output")
    expect(output.get_by_text("first", exact=True)).to_have_css("color", "rgb(1, 200, 3)")
    web.open_gate("live1")
    expect(output).to_contain_text("café")
    web.open_gate("live2")
    expect(output.get_by_text("third", exact=True)).to_have_css("color", "rgb(255, 0, 0)")
    assert output.text_content() == "99%\nfirst café second\nthird plain\n"


def test_redrawn_lines_show_their_last_frame_and_hide_no_others(web, page, visit):
    body = r"""
        echo before; printf 'a\nb\n'
        awk 'BEGIN { for (n = 1; n <= 20000; n++) printf "\033[2A\033[2Kone %d ####\n\033[2Ktwo %d\n", n, n }'
        printf 'spin |\b/\b-\b\033[Kdone\nerased\033[2K\r'
        printf '\033[47mpale\033[m \033[38;5;16mblack\033[m \033[7minverse\033[m \346\227\245\033[31mred\033[m\n'
        printf 'garbled \302\235 \377\033[999999999L\n%01000d\n' 7
        seq 150; printf '\033[2;5r\033[3J\033[?1049hfull screen\033[?1049l'; seq 151 300; echo after
    """
    web.add("frames.sh", body=body)
    visit(f"/runs/{web.run('frames')['id']}")
    assert written(page).splitlines() == [
        *["before", "one 20000 ####", "two 20000", "spin done", "pale black inverse 日red", "garbled \ufffd \ufffd"],
        *[f"{7:01000}", *map(str, range(1, 301)), "after"],
    ]
    for text, colour in (("pale", DARK), ("black", LIGHT), ("inverse", DARK), ("red", "rgb(255, 123, 128)")):
        expect(page.locator(".output").get_by_text(text, exact=True)).to_have_css("color", colour)
    visit("/task?name=frames.sh")
    assert written(page).startswith("before\none 20000")


def test_clearing_the_screen_hides_no_line(web, page, visit):
    body = r"""
        printf 'frame 1\n\033[A\033[Jbar\n'
        for clear in '\033[H\033[2J\033[3J' '\033[H\033[J' '\033[2J\033[1;1H' '\033c'; do seq 120; printf "$clear"; done
        printf 'frame 1\n\033[A\033[Jbar\n'
    """
    web.add("clears.sh", body=body)
    visit(f"/runs/{web.run('clears')['id']}")
    assert written(page).splitlines() == ["bar", *list(map(str, range(1, 121))) * 4, "bar"]


def test_long_output_is_whole_and_opens_at_its_end_or_at_a_hit(web, page, visit):
    web.add("long.sh", body="seq 30000")
    run = web.run("long.sh")["id"]
    visit(f"/runs/{run}")
    assert written(page) == "".join(f"{number}\n" for number in range(1, 30_001))
    assert page.locator(".output").evaluate("it => it.scrollHeight - it.scrollTop - it.clientHeight") < 2
    visit(f"/runs/{run}?find=12345")
    expect(page.locator(".output mark")).to_be_in_viewport()
    expect(page.locator(".output mark")).to_have_text("12345")


def test_the_size_is_that_of_the_download(web):
    web.add("huge.sh", body="head -c 20000000 /dev/zero")
    run = web.run("huge")["id"]
    downloaded = len(web.client.get(f"/api/runs/{run}/output").content)
    assert f"{size(downloaded)} kept, of 20MB written" in web.get(f"/runs/{run}")
