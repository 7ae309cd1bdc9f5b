// The timeline: the critical path, a lane of attempts for each node, and messages between lanes.

const GUTTER = 112;
const MARGIN = 16;
const AXIS_HEIGHT = 24;
const LANE_PADDING = 5;
const ROW_HEIGHT_MAX = 18;
const ARROWS_DRAWN_MAX = 300; // With more in view, only the chosen task's are drawn.
const TICK_SECONDS = [
  0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900,
  1800, 3600, 7200, 21600, 43200, 86400, 604800,
];
const PATH_LANE = {
  top: AXIS_HEIGHT,
  height: ROW_HEIGHT_MAX + 2 * LANE_PADDING,
  rowHeight: ROW_HEIGHT_MAX,
};

const canvas = byId("lanes");
const pen = canvas.getContext("2d");
const attemptsByTone = groupBy(attempts, (attempt) => toneOf(attempt.state));
const palette = {};
let lanes = [];
let width = 0;

const xOf = (time) =>
  GUTTER + ((time - view.begin) / (view.end - view.begin)) * (width - GUTTER - MARGIN);
const timeAt = (x) =>
  view.begin + ((x - GUTTER) / (width - GUTTER - MARGIN)) * (view.end - view.begin);
const topOf = (lane, row = 0) => lane.top + LANE_PADDING + row * lane.rowHeight;
const isDimmed = (task) => view.matches && !view.matches.has(task);

function layOut() {
  const room = innerHeight * 0.3 - 2 * LANE_PADDING * run.nodes.length;
  const shared = clamp(room / sum(run.nodes, (node) => node.rows), 0, ROW_HEIGHT_MAX);
  let top = PATH_LANE.top + PATH_LANE.height;
  lanes = run.nodes.map((node) => {
    const inner = Math.max(shared * node.rows, node.gap || node.shift ? 26 : 14);
    const rowHeight = Math.min(inner / node.rows, ROW_HEIGHT_MAX);
    const lane = { node, top, height: Math.round(inner) + 2 * LANE_PADDING, rowHeight };
    top += lane.height;
    return lane;
  });
  width = canvas.clientWidth;
  canvas.style.height = `${top}px`;
  canvas.width = width * devicePixelRatio;
  canvas.height = top * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  // A canvas cannot read the style sheet's colours, but an element can work them out for it.
  const fills = ["good", "wrong", "open", "idle"].map((tone) => `${tone}-fill`);
  for (const name of [
    "paper",
    "rule",
    "ink",
    "faint",
    "accent",
    "path",
    "open",
    "wrong",
    ...fills,
  ]) {
    canvas.style.color = `var(--${name})`;
    palette[name] = getComputedStyle(canvas).color;
  }
  pen.font = `11px ${getComputedStyle(canvas).fontFamily}`;
  pen.textBaseline = "middle";
  draw();
}

function fill(colour, x, y, across, down) {
  pen.fillStyle = palette[colour];
  pen.fillRect(x, y, across, down);
}

function write(colour, text, x, y, room = Infinity) {
  let shown = text.slice(0, room / 4);
  while (shown.length > 1 && pen.measureText(shown).width > room) {
    shown = `${shown.slice(0, Math.min(shown.length - 2, shown.length * 0.9))}…`;
  }
  pen.fillStyle = palette[colour];
  pen.fillText(shown, x, y);
}

/** Left, top, width and height; or null if it is out of view. */
function boxOf({ begin, end }, lane, row, least = 1) {
  if (end < view.begin || begin > view.end) return null;
  const [left, right] = [Math.max(GUTTER, xOf(begin)), Math.min(width - MARGIN, xOf(end))];
  const spacing = lane.rowHeight > 6 ? 2 : lane.rowHeight > 3 ? 1 : 0;
  const across = right - left > 4 ? right - left - 1 : right - left;
  return [
    left,
    topOf(lane, row),
    Math.max(across, least),
    Math.max(lane.rowHeight - spacing, least),
  ];
}

const boxOfAttempt = (attempt, least) => boxOf(attempt, lanes[attempt.node], attempt.row, least);

function drawLabel(colour, task, [left, top, across, down]) {
  if (across > 36 && down >= 11)
    write(colour, task.name, left + 4, top + down / 2 + 0.5, across - 8);
}

function drawFrame(height) {
  const seconds = view.end - view.begin;
  const least = (seconds * 90) / (width - GUTTER);
  const step = TICK_SECONDS.find((tick) => tick >= least) ?? least;
  // A long run is told by the time of day, and a short one from its start.
  const offset =
    run.seconds > 600 ? run.began - new Date(run.began * 1000).getTimezoneOffset() * 60 : 0;
  for (
    let tick = Math.ceil((view.begin + offset) / step);
    tick * step - offset <= view.end;
    tick++
  ) {
    const time = tick * step - offset;
    fill("rule", Math.round(xOf(time)), 6, 1, height);
    write("faint", tickLabel(time, step, offset), xOf(time) + 5, AXIS_HEIGHT / 2 + 1, 200);
  }
  write("path", "critical path", MARGIN, topOf(PATH_LANE) + 8, GUTTER);
  for (const { node, top, height: down } of lanes) {
    fill("rule", 0, top, width, 1);
    write("ink", node.name, MARGIN, top + LANE_PADDING + 8, GUTTER - MARGIN - 6);
    const shift =
      node.shift && `clock ${node.shift > 0 ? "−" : "+"}${duration(Math.abs(node.shift))}`;
    if (node.gap || shift)
      write("open", node.gap ? `gap: ${node.gap}` : shift, MARGIN, top + 26, GUTTER - MARGIN);
    if (node.gap) {
      pen.globalAlpha = 0.1;
      fill("open", 0, top, width, down);
      pen.globalAlpha = 1;
    }
  }
}

function tickLabel(time, step, byTimeOfDay) {
  if (!byTimeOfDay) return step < 1 ? `${+time.toFixed(3)}s` : time ? duration(time) : "0s";
  if (step >= 21600)
    return timeOfDay(time, { weekday: "short", hour: "numeric", minute: "numeric" });
  const fine =
    step < 1
      ? { second: "numeric", fractionalSecondDigits: 3 }
      : step < 60 && { second: "numeric" };
  return timeOfDay(time + 0.0005, { hour: "numeric", minute: "numeric", ...fine });
}

function drawAttempts() {
  // What went wrong is drawn last and never thinner than can be seen.
  for (const [tone, least] of [
    ["good", 1],
    ["idle", 1],
    ["open", 2],
    ["wrong", 3],
  ]) {
    const slivers = new Set(); // In a large run, many fall on the same pixel.
    for (const attempt of attemptsByTone.get(tone) ?? []) {
      const box = boxOfAttempt(attempt, least);
      if (!box) continue;
      const dimmed = isDimmed(attempt.task);
      if (box[2] === least) {
        box[0] = Math.round(box[0]);
        const spot = (Math.round(box[1]) * width + box[0]) * (dimmed ? -1 : 1);
        if (slivers.has(spot)) continue;
        slivers.add(spot);
      }
      pen.globalAlpha = dimmed ? 0.2 : 1;
      fill(`${tone}-fill`, ...box);
      drawLabel("ink", attempt.task, box);
    }
  }
  pen.globalAlpha = 1;
}

function drawPath() {
  for (const stretch of path) {
    const box = boxOf(stretch, PATH_LANE, 0);
    if (!box) continue;
    pen.globalAlpha = 0.25; // The paler part is where the task did not run.
    fill("path", ...box);
    for (const attempt of stretch.task.attempts) {
      const shared = {
        begin: Math.max(attempt.begin, stretch.begin),
        end: Math.min(attempt.end, stretch.end),
      };
      const under = shared.begin < shared.end && boxOf(shared, lanes[attempt.node], attempt.row);
      if (!under) continue;
      pen.globalAlpha = 0.3;
      fill("path", ...boxOf(shared, PATH_LANE, 0));
      pen.globalAlpha = 1;
      if (under[3] > 6) fill("path", under[0], under[1] + under[3] - 2, under[2], 2);
    }
    pen.globalAlpha = 1;
    drawLabel("ink", stretch.task, box);
  }
}

/** Where a message meets a lane: at its task's attempt there, or at the nearest ancestor's. */
function yOf(task, node) {
  const lane = lanes[node];
  for (let above = task; above; above = above.parent) {
    const attempt = above.attempts.findLast((one) => one.node === node);
    if (attempt) return topOf(lane, attempt.row) + lane.rowHeight / 2 - 1;
  }
  return lane.top + lane.height / 2;
}

function drawArrow(arrow, colour) {
  const [x, y] = [xOf(arrow.received ?? arrow.sent), yOf(arrow.task, arrow.to)];
  const [fromX, fromY] = [xOf(arrow.sent), yOf(arrow.task, arrow.from)];
  const angle = Math.atan2(y - fromY, x - fromX);
  pen.strokeStyle = pen.fillStyle = palette[arrow.received === null ? "open" : colour];
  pen.setLineDash(arrow.received === null ? [3, 3] : []);
  pen.beginPath();
  pen.moveTo(fromX, fromY);
  pen.lineTo(x, y);
  pen.stroke();
  pen.beginPath();
  pen.moveTo(x, y);
  for (const turn of [-0.45, 0.45])
    pen.lineTo(x - 6 * Math.cos(angle + turn), y - 6 * Math.sin(angle + turn));
  pen.fill();
  pen.setLineDash([]);
}

function drawArrows() {
  const inView = arrows.filter((a) => a.sent <= view.end && (a.received ?? a.sent) >= view.begin);
  const few = inView.length <= ARROWS_DRAWN_MAX;
  pen.globalAlpha = 0.4;
  for (const arrow of few ? inView : []) if (!isDimmed(arrow.task)) drawArrow(arrow, "faint");
  pen.globalAlpha = 1;
  for (const arrow of inView) if (arrow.task === view.chosen) drawArrow(arrow, "accent");
  const beyond =
    run.messages > arrows.length
      ? `; the last ${number(run.messages - arrows.length)} are left out`
      : "";
  byId("caption").textContent =
    `Scroll the timeline to zoom, drag to pan. ${count(inView.length, "message")} in view${few ? "" : ": zoom in to see them"}${beyond}`;
}

function drawMarks() {
  for (const task of tasks) {
    const box = task.findings.length && task.attempts.length && boxOfAttempt(task.attempts.at(-1));
    if (box) write("wrong", "⚑", box[0] + box[2] - 8, box[1] + 6, 20);
  }
  pen.strokeStyle = palette.accent;
  pen.lineWidth = 2;
  for (const attempt of view.chosen?.attempts ?? []) {
    const box = boxOfAttempt(attempt, 4);
    if (box) pen.strokeRect(...box);
  }
  pen.lineWidth = 1;
}

function draw() {
  const height = canvas.clientHeight;
  fill("paper", 0, 0, width, height);
  drawFrame(height);
  drawAttempts();
  drawPath();
  pen.save();
  pen.beginPath();
  pen.rect(GUTTER - 3, 0, width, height);
  pen.clip();
  drawArrows();
  drawMarks();
  pen.restore();
}

/** The attempt or stretch under the pointer. Among slivers, one that went wrong is preferred. */
function thingAt({ offsetX: x, offsetY: y }) {
  const covers = (box) =>
    box && x >= box[0] - 1 && x <= box[0] + box[2] + 1 && y >= box[1] && y <= box[1] + box[3];
  const found = attempts.filter((attempt) => covers(boxOfAttempt(attempt, 3)));
  return (
    found.find((attempt) => toneOf(attempt.state) === "wrong") ??
    found[0] ??
    path.find((stretch) => covers(boxOf(stretch, PATH_LANE, 0)))
  );
}

function showTip(event) {
  const [tip, thing] = [byId("tip"), thingAt(event)];
  tip.hidden = !thing;
  canvas.style.cursor = thing ? "pointer" : "grab";
  if (!thing) return;
  const what = thing.state
    ? `attempt ${thing.number} ${wordOf(thing.state)}`
    : "on the critical path";
  const when = `${what}, ${duration(thing.end - thing.begin)} from ${timeOfDay(thing.begin)}`;
  tip.replaceChildren(
    make("b", thing.task.name),
    make(".faint", when),
    make("", thing.note?.slice(0, 300)),
  );
  tip.style.left = `${Math.min(event.clientX + 12, innerWidth - 390)}px`;
  tip.style.top = `${event.clientY + 16}px`;
}

function scale(factor, about = (view.begin + view.end) / 2) {
  zoom(about - (about - view.begin) * factor, about + (view.end - about) * factor);
}

function pan(seconds) {
  zoom(view.begin + seconds, view.end + seconds);
}

function startTimeline() {
  let grip = null;
  canvas.onpointerdown = (event) => {
    grip = { x: event.offsetX, time: timeAt(event.offsetX), moved: false };
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (!grip) return showTip(event);
    grip.moved ||= Math.abs(event.offsetX - grip.x) > 3;
    if (grip.moved) pan(grip.time - timeAt(event.offsetX));
  };
  canvas.onpointerup = (event) => {
    if (grip && !grip.moved) choose(thingAt(event)?.task ?? null);
    grip = null;
  };
  canvas.onpointercancel = () => (grip = null);
  canvas.onpointerleave = () => (byId("tip").hidden = true);
  canvas.onwheel = (event) => {
    if (event.offsetX < GUTTER) return; // Over the names, it scrolls the lanes.
    event.preventDefault();
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(timeAt(event.deltaX) - timeAt(0));
    else scale(Math.exp(event.deltaY / 400), timeAt(event.offsetX));
  };
  canvas.onkeydown = ({ key }) => {
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (direction) pan((direction * (view.end - view.begin)) / 5);
  };
  whenever(["choice", "filter", "zoom"], eachFrame(draw));
  whenever(["theme"], layOut);
  addEventListener("resize", layOut);
  layOut();
}
