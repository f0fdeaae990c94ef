"""The queue's pages: searching, paging, and changing exactly the jobs that a question named."""

import re

from playwright.sync_api import expect

from tests.web.browser.user import button, update


def test_a_job_is_retried_or_cancelled_and_its_outcome_stays(web, page, visit):
    body = '[ -e "$OUT/send" ] || { echo bounced >&2; exit 1; }; echo result.sent=yes >>"$TASK_REPORT"'
    web.add("send.sh", "@queue @retries 0", body)
    one, two = web.post("jobs", 201, task="send", payloads=[{"to": "one"}, {"to": "two"}], key="k7", priority=3)
    web.await_runs("send", "failed", 2)
    visit("/queue?task=send.sh")
    expect(page.locator(f"#job-{one['id']}")).to_contain_text(re.compile("key k7 · priority 3.*one.*bounced", re.S))
    web.open_gate("send")
    button(page, f"Retry: job {one['id']}").click()
    page.locator(f"#job-{two['id']} [data-row]").click()
    expect(page.locator("#payload")).to_contain_text("two")
    button(page, "Cancel: job").click()
    expect(page.locator("h1")).to_contain_text("cancelled")
    expect(button(page, "Retry")).to_be_disabled()
    assert [run["job"] for run in web.await_runs("send", "succeeded")] == [one["id"]]
    visit("/queue?task=send.sh&status=succeeded")
    page.locator("[data-row]").click()
    expect(page.locator("#result dl")).to_have_text("sentyes")


def test_jobs_that_arrive_during_the_question_are_left_alone(web, page, visit, questions):
    web.add("bulk.sh", "@queue @retries 0", "exit 1")

    def fail(count, in_all):
        web.post("jobs", 201, task="bulk", payloads=[None] * count)
        web.await_runs("bulk", "failed", in_all)

    def states():
        return {lane["state"]: lane["jobs"] for lane in web.get("/api/queues", task="bulk")}

    fail(2, 2)
    visit("/queue?task=bulk.sh")
    questions.meanwhile = lambda: (fail(3, 5), web.post("pause", task="bulk"))
    button(page, "Retry failed").click()
    expect(page.get_by_role("status")).to_contain_text("Queued 2 jobs again")
    assert states() == {"ready": 2, "failed": 3}
    visit("/queue?task=bulk.sh&status=ready")
    questions.meanwhile = lambda: web.post("jobs", 201, task="bulk", payloads=[None] * 40)
    button(page, "Cancel all").click()
    expect(page.get_by_role("status")).to_have_text("Cancelled 2 jobs")
    assert states() == {"ready": 40, "failed": 3}
    assert [question.partition("?")[0] for question in questions.asked] == [
        "Retry 2 failed jobs of bulk.sh",
        "Cancel 2 ready jobs of bulk.sh",
    ]


def test_the_queue_is_searched_and_paged(web, page, visit, questions):
    web.add("orders.sh", "@queue")
    payloads = [{"order": f"A-{number}"} for number in range(120)]
    ids = [job["id"] for job in web.post("jobs", 201, task="orders", payloads=payloads, delay="1h")]
    visit("/queue?task=orders.sh")
    page.get_by_role("link", name="Next").click()
    expect(page.locator("[data-row]")).to_have_text([f"orders.sh #{id}" for id in ids[50:100]])
    page.get_by_label("mentions").fill("a-11")
    update(page)
    page.keyboard.press("Enter")
    expect(page.locator(".payload")).to_have_text([re.compile(f'"A-{n}"') for n in (11, *range(110, 120))])
    button(page, "Cancel all").click()
    expect(page.locator(".empty")).to_contain_text("No job matches")
    assert questions.asked[0].startswith("Cancel 11 jobs of orders.sh with the text “a-11”?")
    assert web.get("/api/queues", task="orders")[0]["jobs"] == 109
    web.get("/queue", 400, after="ready.1")
