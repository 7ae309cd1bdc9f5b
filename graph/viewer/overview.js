// What the panel shows while no task is chosen: the run in a minute's reading.

const LONGEST_TASKS_MIN = 20; // In a smaller run, the tree shows which were the longest.

function alike(ends) {
  return [...groupBy(ends, ({ state, note }) => state + note).values()].sort(
    (a, b) => b.length - a.length,
  );
}

/** Each group is of tasks, or of attempts. */
function causeCards(groups, tone) {
  return some(groups, 4, (group) => {
    const [{ state, note }, sufferers] = [
      group[0],
      [...new Set(group.map((end) => end.task ?? end))],
    ];
    const nodes = new Set(group.map((end) => run.nodes[end.node]?.name ?? end.node));
    const where = nodes.size === 1 && [...nodes][0] ? ` on ${[...nodes][0]}` : "";
    return make(
      `.card.${tone}`,
      make("b.toned", `${number(group.length)} ${wordOf(state)}${where}`),
      note && make("", make("code", note.slice(0, 300))),
      make(".links", some(sufferers, 4, link)),
    );
  });
}

function whatWentWrong() {
  const groups = run.causes.map((group) => group.map((index) => tasks[index]));
  const causes = new Set(groups.flat());
  const others = tasks.filter((task) => ["wrong", "idle"].includes(task.tone) && !causes.has(task));
  return section(
    "What went wrong",
    causeCards(groups, "wrong"),
    others.length > 0 &&
      make(".links", make("span.faint", "As a consequence:"), some(others, 4, link)),
  );
}

function whatIsOpen() {
  const open = tasks.filter(
    (task) => task.tone === "open" && !task.children.some((child) => child.tone === "open"),
  );
  const unstarted = tasks.filter((task) => task.unstarted);
  return section(
    "Not finished",
    causeCards(alike(open), "open"),
    some(unstarted, 3, (task) =>
      make(".card.open", make("b.toned", task.unstarted), make(".links", link(task))),
    ),
  );
}

function whatWasRetried() {
  const given = tasks
    .filter((task) => task.tone !== "wrong")
    .flatMap((task) => task.attempts.slice(0, -1));
  return section("Attempts that were retried", causeCards(alike(given), "open"));
}

function whatDrifted() {
  const kinds = [...groupBy(run.findings, (finding) => finding.kind)];
  return section(
    "Findings: where belief and fact differ",
    some(kinds, 6, ([kind, group]) =>
      make(
        ".card.wrong",
        make(
          "b.toned",
          `⚑ ${kind.replaceAll("_", " ")}`,
          group.length > 1 && ` × ${number(group.length)}`,
        ),
        some(group, 1, ({ task, detail }) => make("", make("", detail), task && link(task))),
      ),
    ),
  );
}

function share(label, tone, fraction, figure) {
  return make(
    ".share",
    label,
    make(".track", piece(tone, 0, fraction)),
    make(".number.faint", figure),
  );
}

function whereTimeWent() {
  const overlap = (a, b) => Math.max(0, Math.min(a.end, b.end) - Math.max(a.begin, b.begin));
  const parts = [...new Set(path.map((stretch) => stretch.task))].map((task) => ({
    task,
    seconds: sum(task.stretches, ({ begin, end }) => end - begin),
    running: sum(task.stretches, (stretch) =>
      sum(task.attempts, (attempt) => overlap(stretch, attempt)),
    ),
  }));
  parts.sort((a, b) => b.seconds - a.seconds);
  return section(
    "Critical path",
    some(parts, 5, ({ task, seconds, running }) => {
      const waited =
        task.attempts.length && running < seconds * 0.8 ? ` (ran ${duration(running)})` : "";
      return share(link(task), "critical", seconds / WHOLE_SECONDS, duration(seconds) + waited);
    }),
  );
}

/** By cost if every agent's model has prices, and otherwise by tokens. */
function whatUsedMost() {
  const agents = tasks.filter((task) => task.usage);
  const priced = agents.every(({ usage }) => usage.cost !== null);
  const amount = ({ usage }) => (priced ? usage.cost : tokensOf(usage));
  const total = sum(agents, amount) || 1;
  agents.sort((a, b) => amount(b) - amount(a));
  return section(
    priced ? "Cost by agent" : "Tokens by agent",
    some(agents, 5, (task) =>
      share(link(task), task.tone, amount(task) / total, (priced ? dollars : number)(amount(task))),
    ),
  );
}

function whatRanLongest() {
  const leaves =
    tasks.length < LONGEST_TASKS_MIN
      ? []
      : tasks.filter((task) => task.attempts.length && !task.children.length);
  leaves.sort((a, b) => secondsOf(b) - secondsOf(a));
  return section(
    "Longest tasks",
    some(leaves, 3, (task) =>
      share(
        link(task),
        task.tone,
        secondsOf(task) / secondsOf(leaves[0]),
        duration(secondsOf(task)),
      ),
    ),
  );
}

function whoDidWhat() {
  const byNode = [...groupBy(attempts, (attempt) => attempt.node)].sort(([a], [b]) => a - b);
  return section(
    "Attempts by node",
    some(byNode, 8, ([node, own]) => {
      const wrong = own.filter((attempt) => toneOf(attempt.state) === "wrong").length;
      const figure = number(own.length) + (wrong ? ` (${number(wrong)} wrong)` : "");
      return share(
        make(".cut", run.nodes[node].name),
        "idle",
        own.length / attempts.length,
        figure,
      );
    }),
  );
}

function allWell() {
  const well =
    !run.gaps.length && !run.findings.length && tasks.every((task) => task.tone === "good");
  return well && section("Outcome", make(".card.good", make("b.toned", "Every task succeeded.")));
}

function overview() {
  return [
    allWell(),
    whatWentWrong(),
    whatDrifted(),
    whatIsOpen(),
    whatWasRetried(),
    whatUsedMost(),
    whereTimeWent(),
    whatRanLongest(),
    whoDidWhat(),
  ];
}
