// The heading, the filters and the keys; and the start of everything.

function showHeading() {
  const name = root?.name ?? `run ${run.id.slice(0, 8)}`;
  document.title = `${signOf(root?.state ?? "not seen")} ${name} · Byway`;
  byId("headline").append(
    badge(root?.state ?? "not seen"),
    make("h1.cut", { title: name }, name),
    make("code.faint", { title: run.id }, run.id.slice(0, 8)),
  );
  const used = tasks.flatMap((task) => task.usage ?? []);
  const priced = used.filter(({ cost }) => cost !== null);
  const figures = {
    Began: tasks.length && timeOfDay(0, { dateStyle: "medium", timeStyle: "short" }),
    [root?.tone === "open" ? "So far" : "Took"]: duration(run.seconds),
    Tasks: number(tasks.length),
    Nodes: number(run.nodes.length),
    Tokens: used.length && number(sum(used, tokensOf)),
    [priced.length < used.length ? "Cost, where known" : "Cost"]:
      priced.length && dollars(sum(priced, ({ cost }) => cost)),
  };
  for (const [label, figure] of Object.entries(figures)) {
    if (figure) byId("figures").append(make("", make("dt", label), make("dd", figure)));
  }
  for (const gap of run.gaps) byId("gaps").append(make("p", make("b", "Gap: "), `${gap.detail}.`));
}

function showPanel() {
  const panel = byId("panel");
  panel.replaceChildren(make("", view.chosen ? details(view.chosen) : overview()));
  panel.scrollTop = 0;
  for (const output of panel.querySelectorAll(".output")) output.scrollTop = output.scrollHeight;
}

function textOf(task) {
  const outputs = contents().outputs.get(task.id) ?? [];
  const parts = [
    task.id,
    task.name,
    task.command,
    task.note,
    task.facts?.Item,
    ...task.attempts.map((attempt) => attempt.note),
    ...(task.events ?? []).map(([, text]) => text),
    ...outputs.map((output) => output.text),
  ];
  return parts.join("\n").toLowerCase();
}

function startFilters() {
  const pressed = new Set(); // A task passes if any of these tests does.
  const [search, node] = [byId("search"), byId("node")];
  const filter = () => {
    const [text, tests] = [search.value.trim().toLowerCase(), [...pressed]];
    const passes = (task) =>
      (!tests.length || tests.some((test) => test(task))) &&
      (!node.value || task.attempts.some((attempt) => attempt.node === +node.value)) &&
      (!text || (task.text ??= textOf(task)).includes(text));
    view.matches = text || tests.length || node.value ? new Set(tasks.filter(passes)) : null;
    byId("matches").textContent = view.matches
      ? `${number(view.matches.size)} of ${number(tasks.length)}`
      : "";
    announce("filter");
  };
  const chip = (tone, words, test) => {
    const many = tasks.filter(test).length;
    const button = make(`button.badge.${tone}`, { ariaPressed: false }, `${number(many)} ${words}`);
    button.onclick = () => {
      if (!pressed.delete(test)) pressed.add(test);
      button.ariaPressed = pressed.has(test);
      filter();
    };
    if (many) byId("chips").append(button);
  };
  const ranks = ["wrong", "open", "idle", "good"];
  const states = [...new Set(tasks.map((task) => task.state))];
  for (const state of states.sort((a, b) => ranks.indexOf(toneOf(a)) - ranks.indexOf(toneOf(b)))) {
    chip(toneOf(state), wordOf(state), (task) => task.state === state);
  }
  chip("open", "retried", wasRetried);
  chip("wrong", "with findings", (task) => task.findings.length > 0);
  chip("path", "on the critical path", (task) => task.stretches.length > 0);
  run.nodes.forEach(({ name }, value) => node.append(make("option", { value }, name)));
  search.oninput = node.onchange = filter;
  search.onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== "ArrowDown") return;
    event.preventDefault();
    choose(rows.find((task) => !isDimmed(task)) ?? null);
    tree.focus();
  };
}

function toggleTheme() {
  const { dataset } = document.documentElement;
  const dark = dataset.theme
    ? dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = dark ? "light" : "dark";
  announce("theme");
}

function nextProblem() {
  const problems = tasks.filter(isProblem);
  choose(
    problems.find((task) => task.index > (view.chosen?.index ?? -1)) ?? problems[0] ?? view.chosen,
  );
  tree.focus();
}

const KEYS = {
  "/": () => byId("search").select(),
  n: nextProblem,
  t: toggleTheme,
  z: () => view.chosen && zoomTo(view.chosen),
  0: () => zoom(0, WHOLE_SECONDS),
  "+": () => scale(1 / 2),
  "=": () => scale(1 / 2),
  "-": () => scale(2),
  Escape: () => {
    choose(null);
    tree.focus();
  },
};

function start() {
  showHeading();
  startFilters();
  startTimeline();
  startTree();
  whenever(["choice"], showPanel);
  whenever(["choice"], () => history.replaceState(null, "", `#${view.chosen?.id ?? ""}`));
  const followAddress = () => {
    const prefix = location.hash.slice(1);
    choose((prefix && tasks.find((task) => task.id.startsWith(prefix))) || null);
  };
  addEventListener("hashchange", followAddress);
  followAddress();
  byId("theme").onclick = toggleTheme;
  matchMedia("(prefers-color-scheme: dark)").onchange = () => announce("theme");
  addEventListener("keydown", (event) => {
    const plain = !(
      event.ctrlKey ||
      event.metaKey ||
      event.altKey ||
      event.target.matches("input, select")
    );
    if (!plain || !Object.hasOwn(KEYS, event.key)) return;
    event.preventDefault();
    KEYS[event.key]();
  });
  tree.focus({ preventScroll: true, focusVisible: false });
}

start();
