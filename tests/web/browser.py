"""The console in Chromium, as a user, another user, a viewer and an administrator."""

import os
import shutil
from pathlib import Path

from common import ADMIN, ALICE, BOB, SITE, VIEWER, eventually, run, state
from playwright.sync_api import expect, sync_playwright

MARKUP = "<img src=x onerror=alert(1)>"
CALL = """async ([path, body]) => {
  const { csrf } = await (await fetch("/sluice/v1/session")).json();
  const how = body && { method: "POST", body: JSON.stringify(body), headers: { "X-Sluice-CSRF": csrf } };
  return (await fetch(path, how ?? {})).status;
}"""
faults = []
expect.set_options(timeout=90_000)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def sign_in(browser, user, **screen):
    page = browser.new_context(**screen).new_page()
    page.set_default_timeout(90_000)
    page.on("pageerror", faults.append)
    page.on("request", lambda request: request.url.startswith(SITE) or faults.append(request.url))
    page.goto(f"{SITE}/jobs")
    page.get_by_label("User name").fill(user)
    page.get_by_label("Password").fill(f"{user}-password")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Jobs")).to_be_visible()
    return page


def submit_and_watch(page):
    page.get_by_role("link", name="Submit a job").first.click()
    page.get_by_label("Command").fill(
        f"echo '{MARKUP}'; until [ -e go ]; do sleep 0.1; done; echo later; sleep 600"
    )
    page.get_by_label("Name", exact=True).fill(MARKUP)
    page.get_by_label("GPUs on each node").fill("2")
    page.get_by_label("Working folder").fill(os.getcwd())
    button(page, "Submit").click()
    expect(page.get_by_role("log")).to_contain_text(MARKUP)
    expect(page.get_by_role("heading", level=1)).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0
    assert run("squeue -h -o '%i %u %b'") == f"1 {ALICE} gres/gpu:2"
    Path("go").touch()
    expect(page.get_by_role("log")).to_contain_text("later")


def look_on(page):
    page.get_by_role("link", name="1", exact=True).click()
    expect(page.get_by_text("Only the job's owner can read its output")).to_be_visible()
    assert button(page, "Cancel").count() == 0
    assert page.evaluate(CALL, ["/sluice/v1/job/1/output", None]) == 403
    assert page.evaluate(CALL, ["/sluice/v1/jobs/action", {"job_id": "1", "action": "cancel"}]) == 403
    assert page.evaluate(CALL, ["/sluice/v1/nodes/state", {"target": "n2", "reason": "no"}]) == 403
    assert state(1) == "RUNNING"


def administer(page):
    page.goto(f"{SITE}/admin")
    button(page.get_by_role("row").filter(has_text="n2"), "Drain").click()
    page.get_by_label("Reason").fill("a fan")
    page.keyboard.press("Enter")
    eventually(lambda: run("sinfo -h -n n2 -o '%T %E'") == "drained a fan")
    waiting = run("sbatch --parsable -N2 --wrap true", ALICE)
    page.goto(f"{SITE}/jobs/{waiting}")
    expect(page.locator(".card").filter(has_text="Why it waits")).to_contain_text("down or drained")
    button(page, "Hold").click()
    expect(button(page, "Release")).to_be_visible()
    page.goto(f"{SITE}/admin/audit")
    expect(page.get_by_role("row").filter(has_text="a fan")).to_contain_text(ADMIN)
    expect(page.get_by_role("row").filter(has_text=BOB).filter(has_text="Refused").first).to_be_visible()


def see_every_page(page):
    for path in ["", "usage", "datasets", "tokens", "admin/accounts", "admin/qos", "admin/reservations"]:
        page.goto(f"{SITE}/{path}")
        expect(page.get_by_role("heading", level=1)).to_be_visible()
        expect(page.get_by_text("Loading…")).to_have_count(0)
        expect(page.get_by_role("alert")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), f"/{path} is too wide"


with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
    owner = sign_in(browser, ALICE)
    submit_and_watch(owner)
    look_on(sign_in(browser, BOB))

    viewer = sign_in(browser, VIEWER)
    assert viewer.get_by_role("link", name="Submit a job").count() == 0
    look_on(viewer)
    job = {"script": "#!/bin/sh\n", "current_working_directory": "/"}
    assert viewer.evaluate(CALL, ["/slurm/v0.0.45/job/submit", {"job": job}]) == 403

    admin = sign_in(browser, ADMIN, viewport={"width": 390, "height": 800}, color_scheme="dark")
    administer(admin)
    see_every_page(admin)

    button(owner, "Cancel").click()
    button(owner, "Cancel the job").click()
    expect(owner.get_by_role("heading", level=1)).to_contain_text("Cancelled")
    eventually(lambda: state(1) == "CANCELLED")
    assert not faults, faults
