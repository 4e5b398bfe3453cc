"use strict";
// The tree of nodes, with drafts at the top.

function tooltip(node) {
  const result = node.score === null ? node.status : showScore(node.score);
  const title = (node.title.match(/\S.{0,44}(?=\s|$)|\S{45}/g) ?? []).map(plain).join("<br>");
  return `<b>Node ${node.id}: ${result}</b><br>${node.action}, ${showTime(node.seconds)}<br>${title}`;
}

// Markers that name their node in a tooltip, and open it on a click.
function markers(nodes, x, y, marker) {
  const customdata = nodes.map((node) => node.id);
  return { mode: "markers", x: nodes.map(x), y: nodes.map(y), customdata, hovertext: nodes.map(tooltip), hoverinfo: "text", marker };
}

// Each leaf gets a column, and a parent sits over the middle of its leaves. Parents come before children.
function place(nodes) {
  const places = new Map(nodes.map((node) => [node.id, {}]));
  for (const node of [...nodes].reverse()) {
    places.get(node.id).width = node.children.reduce((sum, id) => sum + places.get(id).width, 0) || 1;
  }
  const root = { free: 0, y: 0 };
  for (const node of nodes) {
    const [own, above] = [places.get(node.id), places.get(node.parent) ?? root];
    Object.assign(own, { free: above.free, x: above.free + own.width / 2, y: above.y - 1 });
    above.free += own.width;
  }
  const depth = nodes.reduce((deepest, node) => Math.max(deepest, -places.get(node.id).y), 1);
  return { at: (id) => places.get(id) ?? { x: root.free / 2, y: 0 }, columns: root.free, depth };
}

function drawTree(run, chosen) {
  const branch = $("branch").checked ? chosen.branch : null;
  const nodes = run.nodes.filter((node) => !branch || node.branch === branch);
  const { at, columns, depth } = place(nodes);
  const [x, y] = [(node) => at(node.id).x, (node) => at(node.id).y];
  const size = Math.max(4, Math.min(15, (0.9 * $("tree").clientWidth) / columns, 330 / depth));
  const edges = (below, line) => ({
    mode: "lines", hoverinfo: "skip", line,
    x: below.flatMap((node) => [at(node.parent).x, at(node.parent).x, x(node), x(node), null]),
    y: below.flatMap((node) => [y(node) + 1, y(node) + 0.5, y(node) + 0.5, y(node), null]),
  });
  const joins = nodes.flatMap((node) => node.parents.slice(1).filter((id) => !branch || run.node(id).branch === branch).map((id) => [at(id), at(node.id)]));
  const merges = {
    mode: "lines", hoverinfo: "skip", line: { color: colour("faint"), width: 1, dash: "dot" },
    x: joins.flatMap(([from, to]) => [from.x, to.x, null]),
    y: joins.flatMap(([from, to]) => [from.y, to.y, null]),
  };
  const line = nodes.filter((node) => run.line.includes(node.id));
  const valid = nodes.filter((node) => node.score !== null);
  const ring = (node, symbol, color, more) => ({
    mode: "markers", hoverinfo: "skip", x: [x(node)], y: [y(node)],
    marker: { symbol, color, size: size + more, line: { width: 2, color } },
  });

  // By rank, or one wild score would make all the others look alike.
  const scores = [...new Set(run.ranked.map((node) => node.score))];
  const ranks = new Map(scores.map((score, rank) => [score, rank]));
  const ticks = [...new Set([0, (scores.length - 1) >> 1, scores.length - 1])].filter((rank) => rank in scores);
  const scale = {
    color: valid.map((node) => ranks.get(node.score)),
    cmin: scores.length > 1 ? 0 : -1,
    cmax: scores.length - 1,
    colorscale: [[0, colour("low")], [0.55, colour("mid")], [1, colour("high")]],
    colorbar: {
      orientation: "h", y: 0, yanchor: "top", len: 0.7, thickness: 8, outlinewidth: 0, tickangle: 0,
      tickvals: ticks, ticktext: ticks.map((rank) => showScore(scores[rank])),
    },
  };
  const traces = [
    edges(nodes, { color: colour("faint"), width: size > 6 ? 1 : 0.5 }),
    ...(joins.length ? [merges] : []),
    edges(line, { color: colour("accent"), width: 2.5 }),
    markers(nodes.filter((node) => node.score === null), x, y, { symbol: "x", size: size * 0.8, color: colour("buggy") }),
    markers(valid, x, y, { size, ...scale, line: { width: size > 6 ? 1 : 0, color: colour("card") } }),
    ...line.slice(-1).map((winner) => ring(winner, "circle-open", colour("accent"), 4)),
    ring(chosen, "square-open", colour("ink"), 12),
  ];
  const layout = {
    xaxis: { visible: false, range: [-0.04 * columns, 1.04 * columns] },
    yaxis: { visible: false, range: [-1.04 * depth - 0.3, 0] },
    margin: { l: 0, r: 0, t: 28, b: 40 },
    uirevision: `branch ${branch}`, // keeps the zoom when another node is chosen
  };
  return plot("tree", traces, layout, ["zoom2d", "pan2d", "zoomIn2d", "zoomOut2d", "resetScale2d"]);
}
