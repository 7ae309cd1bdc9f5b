"""embargo.py NODE TEXT EMBARGO: once an editor agrees and the embargo is over, publish on NODE."""

import sys
from pathlib import Path

import byway


@byway.task
def publish(text: str) -> None:
    with open(Path.home() / "published", "a") as page:
        print(text, file=page)


@byway.task(retries=5, retry_on="lost")
def release(node: str, text: str, embargo: str) -> None:
    try:
        verdict = byway.listen("verdict", timeout="24h")
    except TimeoutError:
        verdict = "no answer"
    if verdict != "yes":
        print("withdrawn:", verdict)
        return
    print(f"agreed at {byway.now():%H:%M:%S}")
    byway.sleep(embargo)
    publish.options(on=node).delegate(text).result()
    print("published on", node)


if __name__ == "__main__":
    print(release.delegate(*sys.argv[1:]).id)
