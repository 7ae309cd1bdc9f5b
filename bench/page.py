"""How long the page of a large run takes to write and to open, and how evenly it scrolls.

Run it with `scripts/bench page`. The run is real: batches of `echo` on three lab hosts, in which
one item in a thousand fails. It exits with 1 if the page opens too slowly.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

import psutil
from playwright.sync_api import sync_playwright

import lab
from lab import benching

BROWSER = "chromium-headless-shell"
BATCHES = 10
OPENINGS = 5
WINDOW = {"width": 1440, "height": 900}
OPEN_SECONDS_TARGET = 3
PATIENCE_SECONDS = 3600

JOB = """for batch in $(seq $0); do
    seq $((batch * $1)) $((batch * $1 + $1 - 1)) | delegate --name "part $batch" --each -- sh -c '
        [ $(($0 % 1000)) != 321 ] || { echo "no header in file $0" >&2; exit 1; }
        echo "converted $0"'
done"""

PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
FRAMES = """async (step) => {
    const [tree, lanes] = ["tree", "lanes"].map((id) => document.getElementById(id));
    const times = [];
    for (let frame = 0; frame < 300; frame++) {
        if (step === "scroll") tree.scrollTop += 260;
        else lanes.dispatchEvent(new WheelEvent("wheel", {
            deltaY: frame % 100 < 50 ? -40 : 40, clientX: 700, cancelable: true }));
        times.push(await new Promise(requestAnimationFrame));
    }
    return times.slice(1).map((time, index) => time - times[index]);
}"""


def write_page(tasks, path):
    with tempfile.TemporaryDirectory() as folder, lab.Lan(folder) as lan:
        ash, *_ = lan.cluster(3)
        job = ["--name", "convert", "--", "sh", "-c", JOB, BATCHES, tasks // BATCHES]
        ash.delegate(*job, check=False, timeout=PATIENCE_SECONDS)
        started = time.perf_counter()
        ash.gather("last", "-o", "run.html", timeout=PATIENCE_SECONDS)
        seconds = time.perf_counter() - started
        shutil.copy(ash.cwd / "run.html", path)
    print(f"Gathered and written in {seconds:.1f} s: {path.stat().st_size / 1e6:.1f} MB")


def cpu_seconds():
    """Of all Chromium's processes. Unlike the clock, this says little about the machine's load."""
    ours = [one for one in psutil.Process().children(recursive=True) if "chrom" in one.name()]
    return sum(sum(one.cpu_times()[:4]) for one in ours)


def measure_opening(browser, path):
    """From the navigation, in a fresh tab, to the first frame that has rows."""
    times, costs = [], []
    for _ in range(OPENINGS):
        with browser.new_page(viewport=WINDOW) as page:
            before = cpu_seconds()
            page.goto(path.as_uri())
            times.append(page.evaluate(f"{PAINTED}.then(() => performance.now() / 1000)"))
            costs.append(cpu_seconds() - before)
            assert page.locator(".row").count()
    met = max(times) < OPEN_SECONDS_TARGET
    print(
        f"Opened in {median(times):.2f} s ({median(costs):.2f} s of CPU), at worst {max(times):.2f}"
        f" s; target {OPEN_SECONDS_TARGET} s: {'met' if met else 'MISSED'}"
    )
    return met


def measure_frames(browser, path):
    with browser.new_page(viewport=WINDOW) as page:
        page.goto(path.as_uri())
        page.locator("#chips").get_by_text("succeeded").click()  # This unfolds every batch.
        print(f"Showing {page.locator('#matches').inner_text()} tasks, a frame takes:")
        for step in "scroll", "zoom":
            before = cpu_seconds()
            frames = page.evaluate(FRAMES, step)
            cost = 1000 * (cpu_seconds() - before) / len(frames)
            print(
                f"  to {step:<7}{median(frames):5.1f} ms ({cost:.1f} ms of CPU),"
                f" and {quantiles(frames, n=20)[-1]:.1f} ms at the 95th percentile"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=10_000, help="in the run (10000)")
    parser.add_argument("-o", dest="page", type=Path, default="build/large.html", help="the page")
    parser.add_argument("--again", action="store_true", help="measure the page that is there")
    options = parser.parse_args()
    if options.tasks < BATCHES:
        parser.error(f"--tasks must be at least {BATCHES}")
    if not shutil.which(BROWSER):
        sys.exit(f"bench: there is no {BROWSER}\nhint: install the Debian package of that name")
    benching.enclose()
    benching.put_on_path(Path(sys.executable).parent)
    path = options.page.absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    if not (options.again and path.exists()):
        write_page(options.tasks, path)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which(BROWSER))
        print(f"Chromium {browser.version}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
        met = measure_opening(browser, path)
        measure_frames(browser, path)
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
