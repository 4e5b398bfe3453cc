"use strict";
// Two charts for each task. A group has the number and colour of its row in the table.

function drawTask(groups, task) {
  if (!$(`spread-${task}`)) return [];
  const longest = Math.max(...groups.flatMap((group) => group.runs.map((run) => run.seconds)));
  const { size, name } = timeUnit(longest);
  const [spread, curves] = [[], []];
  groups.forEach(({ label, mean, sd, runs }, position) => {
    const [color, row] = [colour(`series-${position % 8}`), position + 1];
    const title = plain(label).replaceAll(" ", "<br>");
    const last = (run) => run.curve.at(-1)[1];
    const tip = (run, score = last(run)) => `${title}<br>seed ${run.seed}: ${showScore(score)}`;
    if (!runs.length) return;
    spread.push(
      {
        mode: "markers", marker: { color, size: 8, opacity: 0.45 }, hoverinfo: "text",
        x: runs.map(() => row - 0.1), y: runs.map((run) => run.score), hovertext: runs.map((run) => tip(run, run.score)),
      },
      {
        mode: "markers", marker: { color, size: 11, symbol: "diamond" }, hoverinfo: "text",
        x: [row + 0.1], y: [mean], hovertext: `${title}<br>mean ${showScore(mean)}`,
        error_y: { array: [sd], visible: sd !== null, color },
      },
    );
    for (const run of runs) {
      const points = [...run.curve, [run.seconds, last(run)]];
      curves.push({
        mode: "lines", line: { shape: "hv", color, width: 1.6 }, opacity: 0.8, hoverinfo: "text", hovertext: tip(run),
        x: points.map(([seconds]) => seconds / size), y: points.map(([, score]) => score),
      });
    }
  });
  const rows = axis("row of the table", { dtick: 1, range: [0.5, groups.length + 0.5], showgrid: false });
  return [
    plot(`spread-${task}`, spread, { xaxis: rows, yaxis: axis("") }),
    plot(`curves-${task}`, curves, { xaxis: axis(`${name} into the run`, { rangemode: "tozero" }), yaxis: axis("") }),
  ];
}

async function main() {
  const tasks = await unpack(packed.index);
  await drawInEachScheme(() => Promise.all(tasks.flatMap(drawTask)));
  document.body.dataset.ready = "true";
}

main();
