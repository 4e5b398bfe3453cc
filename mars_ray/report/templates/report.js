"use strict";
// The charts of one run, its lessons, and the choice of a node.

const LESSONS_AT_FIRST = 8;

function connect(run) {
  run.node = (id) => run.nodes[id - 1];
  for (const node of run.nodes) {
    const parent = run.node(node.parent);
    Object.assign(node, { children: [], branch: parent?.branch ?? node.id });
    parent?.children.push(node.id);
  }
  run.sign = run.higher ? 1 : -1;
  run.ranked = run.nodes.filter((node) => node.score !== null).sort((a, b) => run.sign * (a.score - b.score));
  return run;
}

// The worst score that gets its true place on an axis. Worse ones would flatten the differences that matter.
function worstShown({ ranked, sign, baseline }) {
  const [worst, quartile, best] = [0, ranked.length >> 2, -1].map((rank) => sign * ranked.at(rank).score);
  const limits = [worst];
  if (best > quartile) limits.push(quartile - 3 * (best - quartile));
  if (baseline !== null && best > sign * baseline) limits.push(sign * baseline);
  return sign * Math.max(...limits);
}

function drawScores(run) {
  const { size, name } = timeUnit(run.seconds);
  const edge = worstShown(run);
  const isBeyond = (node) => run.sign * node.score < run.sign * edge;
  const y = (node) => (isBeyond(node) ? edge : node.score);
  const bests = run.bests.map(run.node);
  const dots = (nodes, x, marker) => {
    const symbol = nodes.map((node) => (!isBeyond(node) ? "circle" : run.higher ? "triangle-down" : "triangle-up"));
    return markers(nodes, x, y, { symbol, ...marker });
  };
  const scatter = (x) => [
    dots(run.ranked, x, { color: colour("mid"), opacity: 0.55, size: run.ranked.length > 300 ? 4 : 7 }),
    dots(bests, x, { color: colour("accent"), size: 8 }),
    markers(bests.slice(-1), x, y, { color: colour("accent"), size: 16, symbol: "circle-open", line: { width: 2 } }),
  ];
  const layout = { yaxis: axis(""), shapes: [] };
  if (run.baseline !== null && run.sign * run.baseline >= run.sign * edge) {
    const [line, label] = [{ dash: "dot", width: 1, color: colour("soft") }, { text: "baseline", textposition: "end" }];
    layout.shapes.push({ type: "line", xref: "paper", x0: 0, x1: 1, y0: run.baseline, y1: run.baseline, line, label });
  }
  const when = (node) => node.at / size;
  const steps = {
    mode: "lines", hoverinfo: "skip", line: { shape: "hv", color: colour("accent"), width: 2 },
    x: [...run.curve.map(([seconds]) => seconds / size), run.seconds / size],
    y: [...bests.map(y), y(bests.at(-1))],
  };
  const took = (node) => Math.max(node.seconds, 0.001);
  const times = run.ranked.map(took).sort((a, b) => a - b);
  const logarithmic = times.at(-1) > 20 * times[0] ? { type: "log", dtick: 1 } : {};
  return [
    plot("over-time", [steps, ...scatter(when)], { ...structuredClone(layout), xaxis: axis(`${name} into the run`, { rangemode: "tozero" }) }),
    plot("run-time", scatter(took), { ...layout, xaxis: axis("seconds to run", logarithmic) }),
  ];
}

function drawSlots(run) {
  const { size, name } = timeUnit(run.seconds);
  const kindOf = ({ node, purpose }) => {
    if (["repeat", "rerun", "final", "explain"].includes(purpose)) return "rerun";
    if (purpose === "tuning") return "tuning";
    if (!node) return purpose === "solution" ? "unscored" : "check, trial or command";
    return run.node(node).status;
  };
  const colours = { valid: "mid", buggy: "buggy", pruned: "series-3", tuning: "series-2", "check, trial or command": "faint", unscored: "series-4", rerun: "accent" };
  const traces = Object.entries(colours).map(([kind, look]) => {
    const spans = run.executions.filter((span) => kindOf(span) === kind);
    return {
      type: "bar", orientation: "h", name: kind, width: 0.7, hoverinfo: "text",
      marker: { color: colour(look), line: { color: colour("card"), width: run.executions.length < 400 ? 0.5 : 0 } },
      y: spans.map((span) => span.slot),
      base: spans.map((span) => span.start / size),
      x: spans.map((span) => (span.end - span.start) / size),
      customdata: spans.map((span) => span.node),
      hovertext: spans.map((span) => (span.node ? tooltip(run.node(span.node)) : `${span.purpose}, ${showTime(span.end - span.start)}`)),
    };
  });
  const slots = new Set(run.executions.map((span) => span.slot)).size;
  $("slots").style.height = `${Math.min(85 + 26 * slots, 520)}px`;
  const drawn = traces.filter((trace) => trace.x.length);
  // Plotly's own legend wraps over the bars on a narrow screen.
  $("legend").replaceChildren(...drawn.map(({ name, marker }) => {
    const swatch = el("i");
    swatch.style.background = marker.color;
    return el("span", {}, swatch, name);
  }));
  return plot("slots", drawn, {
    barmode: "overlay",
    xaxis: axis(`${name} into the run`, { range: [0, run.seconds / size] }),
    yaxis: axis("slot", { autorange: "reversed", dtick: Math.ceil(slots / 16), showgrid: false, fixedrange: true }),
  });
}

function drawErrors({ calibration, residuals }) {
  const guide = (ends) => [{ type: "line", line: { dash: "dot", width: 1, color: colour("soft") }, ...ends }];
  const dots = (points, more) => [{ mode: "markers", x: points.map(([x]) => x), y: points.map(([, y]) => y), ...more }];
  const top = Math.max(...calibration.flatMap(([said, seen]) => [said, seen]));
  return [
    calibration.length && plot("calibration",
      dots(calibration, { mode: "lines+markers", marker: { color: colour("mid") }, hoverinfo: "text", hovertext: calibration.map(([said, seen, rows]) => `${rows} rows: said ${said.toFixed(3)}, saw ${seen.toFixed(3)}`) }),
      { xaxis: axis("predicted probability"), yaxis: axis("share that came true"), shapes: guide({ x0: 0, y0: 0, x1: top, y1: top }) }),
    residuals.length && plot("residuals",
      dots(residuals, { marker: { color: colour("mid"), opacity: 0.55, size: 5 }, hoverinfo: "x+y" }),
      { xaxis: axis("prediction"), yaxis: axis("truth minus prediction"), shapes: guide({ xref: "paper", x0: 0, x1: 1, y0: 0, y1: 0 }) }),
  ];
}

function listLessons(run, most = LESSONS_AT_FIRST) {
  const words = $("find").value.toLowerCase();
  const found = run.lessons.filter((lesson) => `${lesson.id} ${lesson.text}`.toLowerCase().includes(words));
  found.sort((a, b) => b.cited_by.length - a.cited_by.length);
  const more = el("button", { className: "more", onclick: () => listLessons(run, most * 4) }, `Show more (${found.length - most} left)`);
  $("lessons").replaceChildren(...found.slice(0, most).map(lessonRow), found.length > most ? more : "");
}

// The address says which node and tab are open, so that links and the browser's Back work.
async function main() {
  const run = connect(await unpack(packed.index));
  const usual = run.node(run.bests.at(-1)) ?? run.nodes.at(-1);
  let chosen = usual;

  async function show({ scroll = true, focus = true } = {}) {
    const [, id, tab] = location.hash.match(/^#node-([^/]*)(?:\/(\w+))?$/) ?? [];
    if (id === undefined && location.hash) return; // a section
    const node = id === undefined ? usual : /^\d+$/.test(id) && run.node(id);
    if (node) {
      chosen = node;
      $("goto").value = node.id;
      drawTree(run, node);
    }
    const filled = node ? showNode(run, node, tab) : showMissing(run, id);
    if (id !== undefined && focus) $("node").querySelector("h3").focus({ preventScroll: true });
    await filled;
    if (id !== undefined && scroll) $("node").scrollIntoView({ block: "nearest" });
  }

  function choose(id, options) {
    if (!id) return;
    if (location.hash !== addressOf(id)) history.pushState(null, "", addressOf(id));
    show(options);
  }

  await drawInEachScheme(() => Promise.all([
    ...(run.bests.length ? drawScores(run) : []),
    ...(run.explanation ? drawErrors(run.explanation) : []),
    chosen && drawTree(run, chosen),
    $("slots") && drawSlots(run),
  ]));
  if (chosen) {
    for (const chart of document.querySelectorAll(".chart")) {
      chart.on("plotly_click", ({ points }) => choose(points[0].customdata));
      // A tap is followed by mouse events at the same place on the screen, by when the page has scrolled.
      chart.addEventListener("touchend", (event) => event.target.closest(".modebar") || !event.cancelable || event.preventDefault());
    }
    document.addEventListener("click", (event) => {
      const id = event.target.closest("a")?.hash.match(/^#node-(\d+)$/)?.[1];
      if (!id || event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      choose(id);
    });
    addEventListener("hashchange", () => show());
    $("goto").onchange = () => location.hash === addressOf($("goto").value) || choose($("goto").value, { scroll: false, focus: false });
    $("goto").onkeydown = (event) => event.key === "Enter" && choose($("goto").value);
    $("branch").onchange = () => drawTree(run, chosen);
    $("find").oninput = () => listLessons(run);
    listLessons(run);
    $("goto").value = chosen.id;
    await showNode(run, chosen);
    if (location.hash) await show();
  }
  document.body.dataset.ready = "true";
}

main();
