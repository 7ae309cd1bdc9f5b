"""The page, in Chromium. Any error, complaint or request for another file fails a test."""

import pytest
from playwright.sync_api import expect

from byway.graph.contents import add_contents
from byway.graph.page import render_page
from byway.graph.stores import Stores
from byway.protocol.agents import Agent, Budget, Usage
from byway.protocol.messages import Mark, Spend
from byway.protocol.policy import Rule
from byway.protocol.records import Abandon, Decision, Hold
from byway.protocol.tasks import Checkpoint, Data
from lab.waiting import PATIENCE_SECONDS

MARKUP = "</script><img src=x onerror=alert(1)><!-- $run"

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@pytest.fixture
def show(browser, tmp_path):
    page, troubles = browser.new_page(color_scheme="light"), []
    path = tmp_path / "run.html"
    page.on("pageerror", troubles.append)
    page.on("console", troubles.append)
    page.on("request", lambda request: request.url == path.as_uri() or troubles.append(request))

    def show(graph):
        add_contents(graph, Stores([], None, []))
        path.write_bytes(b"".join(render_page(graph)))
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert troubles == []


def data(text):
    return Data(len(text.encode()), text.encode())


def names(page):
    return page.locator(".row .name").all_inner_texts()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_the_overview_names_causes_findings_gates_and_gaps(story, show):
    root = story.begin("root")
    for number in range(3):
        task = story.begin(f"shard {number}", root, on="birch")
        stderr = data(f"INFO starting\nno room for part {number}\n")
        story.end(task, "failed", on="birch", error="INFO starting", stderr=stderr)
    slow = story.begin("slow", root, on="birch")
    story.write("ash", Abandon(**story.about(slow, 1), reason="birch was unreachable"))
    story.settle(slow, "lost")
    story.result(slow, "birch")
    push, rule = story.submit("push", root), Rule("ask", why="Pushing needs a person.")
    story.write("ash", Decision(**story.about(push), rule=rule))
    story.write("ash", Hold(**story.about(push), rule=rule))
    story.begin("far", root, on="cedar")
    page = show(story.graph("ash", "birch"))

    panel = page.locator("#panel")
    for words in "3 failed on birch", "no room for part 0", "had given it up", "1 held", rule.why:
        expect(panel).to_contain_text(words)
    expect(page.locator("#gaps")).to_contain_text("cedar took part")
    expect(page.locator(".row", has_text="slow")).to_contain_text("finding")
    panel.get_by_role("button", name="push").first.click()
    expect(panel).to_contain_text("ask always, on ash")
    expect(panel).to_contain_text("byway approve ")


def test_the_keyboard_reaches_everything(story, show):
    story.spread()
    page = show(story.graph())
    heading = page.locator("#panel h2")
    press(page, "ArrowDown", "ArrowDown", "ArrowLeft")
    assert (names(page), heading.inner_text()) == (["root", "middle"], "middle")
    press(page, "n")
    assert (names(page), heading.inner_text()) == (["root", "middle", "good", "bad"], "bad")
    active = page.get_by_role("tree").get_attribute("aria-activedescendant")
    expect(page.locator(f"#{active}")).to_have_attribute("aria-selected", "true")
    page.reload()
    expect(heading).to_have_text("bad")

    messages = page.locator("#caption").inner_text()
    press(page, "z")
    expect(page.locator("#caption")).not_to_have_text(messages)
    press(page, "0")
    expect(page.locator("#caption")).to_have_text(messages)

    press(page, "/", *"good", "Enter")
    assert heading.inner_text() == "good"
    press(page, "Escape", "t")
    expect(page.locator("#panel")).to_contain_text("Critical path")
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 23, 28)")
    corner = "canvas => [...canvas.getContext('2d').getImageData(0, 0, 1, 1).data]"
    assert page.locator("canvas").evaluate(corner) == [20, 23, 28, 255]


def test_filters_search_and_the_timeline_find_tasks(story, show):
    root = story.begin("root")
    story.end(story.begin("talker", root), stdout=data("the Needle is here"))
    long = story.begin("long", root, on="birch")
    story.time += 100
    story.end(long, "failed", on="birch")
    page = show(story.graph())
    page.get_by_role("searchbox").fill("needle")
    assert names(page) == ["root", "talker"]
    page.get_by_role("searchbox").fill("")
    page.locator("#chips").get_by_text("1 failed").click()
    assert names(page) == ["root", "long"]
    page.get_by_label("Node", exact=True).select_option(label="ash")
    assert names(page) == []
    box = page.locator("canvas").bounding_box()
    page.mouse.click(box["width"] / 2, box["y"] + box["height"] - 14)
    expect(page.locator("#panel h2")).to_have_text("long")


def test_text_stays_text_and_variables_stay_out(story, show):
    root = story.begin("root", name=MARKUP, argv=[MARKUP.encode()], env={"TOKEN": b"hush"})
    story.ask(Mark, root, checkpoint=Checkpoint("1" * 24, Data(), MARKUP))
    story.end(root, "failed", error=MARKUP, stderr=data(f"\x1b[31m{MARKUP}\x1b[0m\u202e\a"))
    page = show(story.graph())
    expect(page.locator("h1")).to_have_text(MARKUP)
    press(page, "n")
    expect(page.locator(".output")).to_have_text(f"{MARKUP}\\u202e\\x07")
    expect(page.locator("#panel")).to_contain_text(f"11111111: {MARKUP}")
    assert page.locator("img").count() == 0
    assert "TOKEN" in page.content() and "hush" not in page.content()


def test_an_agent_has_its_prompt_transcript_and_cost(story, show):
    def agent(key, parent, usage):
        task = story.begin(key, parent, agent=Agent(), argv=[b"Read this.\nThen <b>that</b>."])
        budget = Budget(story.run, story.ids["ash"])
        story.ask(Spend, task, budget=budget, key="turn 1", usage=usage)
        return task

    lead = agent("lead", None, Usage(1000, 200, 0.25))
    story.end(agent("aide", lead, Usage(3000, 400, 1.5)))
    story.end(lead, stdout=data("Done."), stderr=data("> bash: ls"))
    page = show(story.graph())
    expect(page.locator("#figures")).to_contain_text("Tokens4,600Cost$1.75")
    part = page.locator("#panel section").filter
    expect(part(has_text="Cost by agent")).to_contain_text("aide$1.50lead$0.2500")
    press(page, "ArrowDown")
    assert part(has_text="Prompt").locator("pre").inner_text() == "Read this.\nThen <b>that</b>."
    assert part(has_text="Usage").locator("dd").all_inner_texts() == [
        "1,000 tokens in, 200 out, $0.2500",
        "4,000 tokens in, 600 out, $1.75",
    ]
    expect(part(has_text="Attempts")).to_contain_text("transcript, 10B> bash: ls")


def test_a_run_that_gc_took_is_only_its_gap(story, show):
    story.leaf("root", None)
    story.collect("ash")
    page = show(story.graph("ash"))
    press(page, "ArrowDown", "n", "z")
    expect(page.locator("#gaps")).to_contain_text("has taken the run's records")


@pytest.mark.parametrize("count", [500, pytest.param(10_000, marks=pytest.mark.heavy)])
def test_a_long_tree_has_only_the_rows_in_view(story, show, count):
    root = story.begin("root")
    for number in range(count):
        story.leaf(f"item {number}", root, "failed" if number == 321 else "succeeded", on="birch")
    page = show(story.graph())
    press(page, "End")
    assert names(page)[-1] == f"item {count - 1}" and len(names(page)) < 60
    page.get_by_role("tree").evaluate("tree => tree.scrollTop -= 300")
    expect(page.locator(".row .name").last).not_to_have_text(f"item {count - 1}")
    numbers = [int(name.split()[1]) for name in names(page)]
    assert numbers == list(range(numbers[0], numbers[-1] + 1))
    page.locator("#panel").get_by_role("button", name="Overview").click()
    page.locator(".card.wrong").get_by_role("button", name="item 321").first.click()
    expect(page.locator(".row[aria-selected=true]")).to_be_in_viewport()
    expect(page.locator("#caption")).to_contain_text("zoom in to see them")
