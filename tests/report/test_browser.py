import os
from contextlib import closing, contextmanager

import pytest
from harness import mars_ray
from playwright.sync_api import expect
from report.chromium import PATH, chart_point, chromium
from report.scripted_run import ScriptedRun

from mars_ray.report.compare import write_comparison
from mars_ray.report.page import write_report
from mars_ray.store import events as e
from mars_ray.store.folder import RunFolder
from mars_ray.store.solutions import Solutions

MARKUP = '</script><script>document.title="ran"</script><img src=x><a href="x">link</a><!-- {{ 7 * 7 }}'
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not PATH:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not on PATH")
    with chromium() as browser:
        yield browser


@contextmanager
def opened(browser, path, **options):
    """Every page must work with no console error and no request but its own."""
    page, faults, requests = browser.new_page(offline=True, **options), [], []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    page.wait_for_selector("body[data-ready]")
    yield page
    page.close()
    assert (faults, requests) == ([], [path.as_uri()])


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()
    return page.locator("#pane")


def go_to(page, node):
    page.fill("#goto", str(node))
    page.press("#goto", "Enter")
    expect(page.locator("#node h3")).to_have_text(f"Node {node}")


def test_a_click_on_a_node_of_a_real_run_shows_its_diff(browser, tmp_path):
    folder = RunFolder(tmp_path / "run")
    small = "budget.nodes=2 resources.slots=1 task.folds=1 search.modular=false ending.rerun=false"
    mars_ray("run", "task=example", "llm=offline", *small.split(), f"run_dir={folder.path}")
    state = folder.load()
    node = state.nodes[2]
    with closing(Solutions(folder.solutions)) as solutions:
        patch = solutions.patch(state.nodes[node.parent].commit, node.commit, "").decode().splitlines()
    added = [line for line in patch if line.startswith("+") and not line.startswith("+++")]
    assert added
    with opened(browser, folder.report) as page:
        expect(page.locator("#answer")).to_contain_text(f"{state.best.score:.5g}")
        go_to(page, 1)
        page.mouse.click(*chart_point(page, "#tree", 2))
        expect(page.locator("#node h3")).to_have_text("Node 2")
        expect(open_tab(page, "Diff").locator(".added")).to_have_text(added)


def test_the_answer_the_story_and_a_buggy_node_on_a_phone(browser, searched):
    phone = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "color_scheme": "dark"}
    with opened(browser, write_report(searched.stop()), **phone) as page:
        for words in (
            "0.81",
            "beaten by 0.31",
            "On 200 withheld rows.",
            "$1.25",
            "python3.11 best/reproduce.py",
        ):
            expect(page.locator("#answer")).to_contain_text(words)
        expect(page.locator(".effect").nth(1)).to_have_text("0.8 +0.1 better +0.05 to +0.15")
        expect(page.locator("#lessons")).to_contain_text("From node 1 · cited by nodes 2, 3")
        expect(page.locator("#usage tfoot")).to_contain_text("6,000")
        page.locator("#story").get_by_text("node 3").tap()
        expect(page.locator("#pane")).to_contain_text("Scale the features.")
        expect(open_tab(page, "Log")).to_contain_text("Traceback")
        page.check("#branch")
        expect(page.locator("#tree .point")).to_have_count(
            4 + 2
        )  # and the rings of the winner and the choice
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_files_rebuilt_from_diffs_are_the_files_that_ran_in_a_run_that_failed(browser, run):
    long = [f"line {number}\n" for number in range(40)]
    odd = 'a b/é "q".py'
    versions = [
        {"main.py": "".join(long), "empty.py": "", "gone.py": "x\n", odd: "no line end"},
        {
            "main.py": "".join(["top\n", *long[:20], *long[22:], "end"]),
            "empty.py": "\n\nx\n",
            odd: "a\r\nb\0\n",
        },
        {
            "main.py": "diff --git a/x b/x\n@@ -1 +1 @@\n\\ No newline\n--- a\n\n",
            "empty.py": "",
            odd: "a\r\nc\n",
        },
    ]
    run.prepare().call("idea", usd=None)
    for parent, files in enumerate(versions):
        run.node(None, parent or None, files=files)
    with opened(browser, write_report(run.folder)) as page:
        expect(page.locator("#status")).to_have_text("killed")
        expect(page.locator("#pane")).to_contain_text("KeyError: 'age'")
        assert "No valid solution" in (words := page.inner_text("main")) and "$" not in words
        for node, files in enumerate(versions, 1):
            go_to(page, node)
            pane = open_tab(page, "Files")
            expect(pane.locator("summary")).to_have_text(sorted(files))
            pane.locator("details").evaluate_all("all => all.forEach(one => one.open = true)")
            expect(pane.locator("pre")).to_have_count(len(files))
            assert pane.locator("pre").all_text_contents() == [
                files[n].removesuffix("\n") for n in sorted(files)
            ]


def test_markup_stays_text(browser, tmp_path):
    run = ScriptedRun(tmp_path / "<b>run", llm={"model": MARKUP})
    run.prepare(goal=MARKUP, metric=MARKUP, measured=MARKUP, command=MARKUP).add(e.Notice, text=MARKUP)
    run.reflect(run.node(0.6, plan=MARKUP, files={"main.py": MARKUP}, log=f"\x1b[31m{MARKUP}"), MARKUP)
    run.folder.commands(1).write_text(MARKUP)
    folders = [run.stop("error", MARKUP), ScriptedRun(tmp_path / "other").folder]
    planted = 'img, a[href="x"], a[*|href="x"], h1 b'
    with opened(browser, write_report(run.folder)) as page:
        for tab, part in {
            "Idea": "p",
            "Diff": ".added",
            "Files": "pre",
            "Log": "pre",
            "Commands": "pre",
        }.items():
            expect(open_tab(page, tab).locator(part).first).to_have_text("+" * (tab == "Diff") + MARKUP)
        page.mouse.move(*chart_point(page, "#tree", 1))
        expect(page.locator("#tree .hovertext")).to_contain_text("</script>")
        assert page.evaluate("selector => document.querySelectorAll(selector).length", planted) == 0
        assert page.title() == "<b>run · mars_ray"
    with opened(browser, write_comparison(folders, tmp_path)) as page:
        expect(page.locator("h2").first).to_contain_text(MARKUP)
        expect(page.locator("#spread-0 .point")).to_have_count(2)
        assert page.evaluate("selector => document.querySelectorAll(selector).length", planted) == 0


def test_an_empty_run_has_a_page(browser, run):
    with run.folder.owned(), opened(browser, write_report(run.folder)) as page:
        expect(page.locator("#answer")).to_contain_text("No valid solution yet")


PHONE = {"viewport": {"width": 390, "height": 740}, "has_touch": True, "is_mobile": True}


def test_every_tap_on_the_tree_opens_its_own_node(browser, run):
    run.prepare()
    for number in range(1, 25):
        run.node(0.5 + number / 100, number // 2 or None)
    with opened(browser, write_report(run.stop()), **PHONE) as page:
        for node in range(1, 25):
            page.locator("#tree").evaluate("tree => tree.scrollIntoView({block: 'end'})")
            page.touchscreen.tap(*chart_point(page, "#tree", node))
            page.wait_for_timeout(400)  # for the mouse events that follow a tap
            assert page.inner_text("#node h3") == f"Node {node}"


def test_the_slots_legend_is_clear_of_the_bars_on_a_phone(browser, searched):
    for purpose in ("tuning", "rerun", "check", "solution"):
        start = searched.add(e.ExecutionStarted, purpose=purpose, expansion=None, slot=1)
        searched.now += 1
        searched.add(e.ExecutionEnded, execution=start.key)
    with opened(browser, write_report(searched.stop()), **PHONE) as page:
        legend, chart = (page.locator(name).bounding_box() for name in ("#legend", "#slots"))
        assert page.locator("#legend span").count() == 6 and legend["y"] + legend["height"] <= chart["y"]


def test_back_links_and_the_keyboard(browser, searched):
    with opened(browser, write_report(searched.stop())) as page:
        title, selected = page.locator("#node h3"), page.locator("[aria-selected=true]")
        page.locator("#story").get_by_text("node 3").focus()
        page.keyboard.press("Enter")
        expect(title).to_be_focused()
        page.get_by_role("tab", name="Idea").focus()
        for key, tab in (
            ("ArrowLeft", "Log"),
            ("ArrowRight", "Idea"),
            ("ArrowRight", "Diff"),
            ("End", "Log"),
        ):
            page.keyboard.press(key)
            expect(selected).to_have_text(tab)
            expect(selected).to_be_focused()
        assert page.url.endswith("#node-3/log")
        go_to(page, 2)
        expect(title).to_be_focused()
        open_tab(page, "Files")
        for node, tab in ((3, "Log"), (5, "Idea")):
            page.go_back()
            expect(title).to_have_text(f"Node {node}")
            expect(selected).to_have_text(tab)
    for address, words in (
        ("#node-3/log", "Traceback"),
        ("#node-99", "There is no node 99"),
        ("#node-0", "no node 0"),
    ):
        page = browser.new_page(offline=True)
        page.goto(searched.folder.report.as_uri() + address)
        expect(page.locator("#node")).to_contain_text(words)
        page.close()


def test_warnings_come_first_and_an_explanation_is_drawn_as_text(browser, run):
    run.prepare(warnings=["A column may leak."]).node(0.8)
    run.add(e.Answered, source="search", weights={1: 1}, score=0.8)
    explanation = {
        "rows": 90, "target": MARKUP, "node": 1,
        "importances": {"measured": [{"name": MARKUP, "loss": 0.2, "interval": (0.1, 0.3)}],
                        "rows": 90, "failed": [MARKUP], "untried": 2},
        "slices": {"error_name": "error rate", "overall": 0.2, "worst": [{"rule": MARKUP, "rows": 30, "error": 0.5}]},
        "confusion": {"classes": [MARKUP, "b"], "counts": [[5, 1], [0, 0]]},
        "calibration": [(0.2, 0.1, 45), (0.8, 0.9, 45)], "residuals": [(1, 0.5)] * 3,
    }  # fmt: skip
    run.add(e.Explained, weights={1: 1}, explanation=explanation)
    run.add(e.Hinted, text=MARKUP)
    with opened(browser, write_report(run.stop()), **PHONE) as page:
        expect(page.locator("section").first).to_contain_text("Warning. A column may leak.")
        expect(page.locator("#importances")).to_contain_text("0.20 ± 0.10")
        expect(page.locator("#calibration .point, #residuals .point")).to_have_count(2 + 3)
        expect(page.locator("#hints")).to_contain_text(MARKUP)
        assert (
            not page.locator("img").count() and page.evaluate("document.documentElement.scrollWidth") == 390
        )


def test_the_comparison_links_to_each_run(browser, tmp_path):
    folders = []
    for name in ("a #1", "b?"):
        (run := ScriptedRun(tmp_path / name).prepare()).node(0.7)
        folders.append(run.stop())
    page = browser.new_page(offline=True)
    page.goto(write_comparison(folders, tmp_path / "elsewhere").as_uri())
    page.get_by_role("link", name="a #1").click()
    expect(page.locator("h1")).to_have_text("a #1")
    page.close()
