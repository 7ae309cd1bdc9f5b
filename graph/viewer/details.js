// What the panel shows of one task.

const LACKS = {
  limit: "left out, since the run's output is over the limit",
  unreached: "on a node that was not reached",
};

const WORK_HEADINGS = { agent: "Prompt", workflow: "Script" };

function trail(task) {
  const above = [];
  for (let one = task.parent; one; one = one.parent)
    above.unshift(make("span.faint", "›"), link(one));
  const onclick = () => {
    choose(null);
    byId("panel").focus();
  };
  return make(".links.trail", make("button.link", { onclick }, "Overview"), above);
}

function factsOf(task) {
  const first = task.attempts[0];
  const facts = {
    Id: task.id,
    Asked: timeOfDay(task.begin),
    Waited: first && duration(first.begin - task.begin),
    ...task.facts,
  };
  const given = Object.entries(facts).filter(([, fact]) => fact);
  return make(
    "dl",
    given.map(([name, fact]) => [make("dt", name), make("dd", fact)]),
  );
}

function usageOf({ usage, tree_usage: total }) {
  const line = (label, { input_tokens: read, output_tokens: written, cost }) => [
    make("dt", label),
    make(
      "dd",
      `${number(read)} tokens in, ${number(written)} out`,
      cost !== null && `, ${dollars(cost)}`,
    ),
  ];
  const more = total && (!usage || tokensOf(total) > tokensOf(usage));
  return total && make("dl", usage && line("Itself", usage), more && line("With all below", total));
}

function outputOf(task, output) {
  const name = task.kind === "agent" && output.stream === "stderr" ? "transcript" : output.stream;
  const part = output.kept < output.size ? `the last ${size(output.kept)} of ` : "";
  const extent = output.lack
    ? `${size(output.size)}, ${LACKS[output.lack]}`
    : part + size(output.size);
  return [
    make(".faint", `${name}, ${extent}`),
    output.text && make("pre.output", { tabIndex: 0 }, output.text),
  ];
}

function attemptsOf(task) {
  const outputs = groupBy(contents().outputs.get(task.id) ?? [], (output) => output.attempt);
  const shown = (attempt) =>
    (outputs.get(attempt) ?? []).toReversed().map((output) => outputOf(task, output));
  const cards = some(task.attempts.toReversed(), 3, (attempt) =>
    make(
      `.card.${toneOf(attempt.state)}`,
      make(
        ".line",
        make("b.toned", `${attempt.number}. ${wordOf(attempt.state)}`),
        make("span.grow", `on ${run.nodes[attempt.node].name}`),
        make("span.faint", `${timeOfDay(attempt.begin)}, ${duration(attempt.end - attempt.begin)}`),
      ),
      attempt.note !== task.note && make("p", attempt.note),
      attempt.late && make("p", `A result came too late to count: ${wordOf(attempt.late)}.`),
      attempt.state === "running" &&
        make(
          "p.faint",
          "For its output so far: ",
          make("code", `byway logs ${task.id.slice(0, 8)}`),
        ),
      shown(attempt.number),
    ),
  );
  return [section("Attempts", cards), section("Reused output", shown(0))];
}

/** By role and hash: the groups of tasks that handled a file with that content. */
const handlers = once(() => {
  const index = { took: new Map(), made: new Map() };
  for (const group of groupBy(contents().all, (row) => row.role + row.tree).values()) {
    const [{ role, tree: listing }, who] = [group[0], group.map((row) => taskById().get(row.task))];
    for (const [, hash, bytes] of contents().trees[listing] ?? []) {
      if (!bytes) continue; // Empty files are all alike.
      if (!index[role].has(hash)) index[role].set(hash, []);
      index[role].get(hash).push(who);
    }
  }
  return index;
});

function filesOf(task, { role, tree: listing, attempt, count: files }) {
  const heading = `Files ${role === "took" ? "taken" : "made"}${attempt > 1 ? ` in attempt ${attempt}` : ""}`;
  if (files === null)
    return section(heading, make("p.faint", "Not listed: out of reach, or over the limit."));
  const others = handlers()[role === "took" ? "made" : "took"];
  const entries = contents().trees[listing].toSorted((a, b) => others.has(b[1]) - others.has(a[1]));
  return section(
    heading,
    some(entries, 6, ([name, hash, bytes]) => {
      const kin = [...new Set((others.get(hash) ?? []).flat())].filter(
        (other) => other && other !== task,
      );
      return make(
        "",
        make(
          ".line",
          make("code.grow", name),
          make("span.faint", `${size(bytes)}  ${hash.slice(0, 8)}`),
        ),
        kin.length > 0 &&
          make(
            ".links",
            make("span.faint", role === "took" ? "made by" : "taken by"),
            some(kin, 3, link),
          ),
      );
    }),
  );
}

function findingsOf(findings, tone) {
  return some(findings, 5, ({ kind, detail, evidence }) =>
    make(
      `.card.${tone}`,
      make("b.toned", kind.replaceAll("_", " ")),
      make("", detail),
      evidence.map((record) => make(".faint", make("code", record))),
    ),
  );
}

function eventsOf(task) {
  const groups = [...groupBy(task.events ?? [], ([heading]) => heading)];
  return [
    groups.map(([heading, events]) =>
      section(
        heading,
        some(events, 10, ([, text]) => make(".card.prose", text)),
      ),
    ),
    task.earlier && make("p.faint", `${count(task.earlier, "earlier event")} left out.`),
  ];
}

function messagesOf(task) {
  const own = arrowsByTask().get(task) ?? [];
  const lineOf = ({ kind, from, to, sent, received }) =>
    make(
      ".line",
      make("span.faint", timeOfDay(sent)),
      make("span.grow", `${kind}, ${run.nodes[from].name} → ${run.nodes[to].name}`),
      received === null
        ? make("span.open.toned", "arrival not seen")
        : make("span.faint", duration(received - sent)),
    );
  return (
    own.length > 0 &&
    make(
      "details",
      make("summary", `${count(own.length, "message")} between nodes`),
      some(own, 30, lineOf),
    )
  );
}

function details(task) {
  const below = [...groupBy(task.children, (child) => child.state)];
  return [
    trail(task),
    make("h2", task.name),
    make("p", badge(task.state), " ", make(`span.toned.${task.tone}`, task.note)),
    task.state === "not seen" && make("p", "No node that was read knows how it fared."),
    section("Findings", findingsOf(task.findings, "wrong")),
    section("Not seen: a gap may explain this", findingsOf(task.unseen, "open")),
    section(
      WORK_HEADINGS[task.kind] ?? "Command",
      task.command && make("pre", { tabIndex: 0 }, task.command),
    ),
    section("Usage", usageOf(task)),
    attemptsOf(task),
    eventsOf(task),
    (contents().handlings.get(task.id) ?? []).slice(-4).map((handling) => filesOf(task, handling)),
    section(
      "Children",
      below.map(([state, group]) =>
        make(
          ".links",
          make(`span.toned.${toneOf(state)}`, `${number(group.length)} ${wordOf(state)}`),
          some(group, 3, link),
        ),
      ),
    ),
    section("About", factsOf(task)),
    messagesOf(task),
  ];
}
