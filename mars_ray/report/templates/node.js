"use strict";
// The panel of one node.

const TABS = { Idea: ideaPane, Diff: diffPane, Files: filesPane, Log: logPane, Commands: commandsPane };
const OPEN_BELOW = 20000; // characters: a longer diff is drawn only when asked for
const MOST_LINKS = 12;
let openTab = "Idea";

const addressOf = (id) => `#node-${id}${openTab === "Idea" ? "" : `/${openTab.toLowerCase()}`}`;
const heading = (words) => el("h3", { tabIndex: -1 }, words);
const note = (...words) => el("p", { className: "note" }, words);
const nodeLink = (id, label = `${id}`) => el("a", { href: `#node-${id}` }, label);

function nodeLinks(ids) {
  const links = ids.slice(0, MOST_LINKS).map((id, position) => [position ? ", " : "", nodeLink(id)]);
  return [ids.length > 1 ? "nodes " : "node ", links, ids.length > MOST_LINKS && ` and ${ids.length - MOST_LINKS} more`];
}

function lessonRow(lesson) {
  const origin = lesson.origin ? `the run ${lesson.origin}` : lesson.node ? nodeLinks([lesson.node]) : `the check script of expansion ${lesson.expansion}`;
  const use = lesson.cited_by.length ? ["cited by ", nodeLinks(lesson.cited_by)] : "not cited";
  const words = el("p", { className: "prose" }, lesson.text);
  return el("div", { className: "lesson" }, el("b", {}, lesson.id), words, note("From ", origin, " · ", use));
}

function showMissing(run, id) {
  $("node").replaceChildren(heading(`There is no node ${id}`), note(`This page has nodes 1 to ${run.nodes.length}.`));
}

function showNode(run, node, linkedTab) {
  const chip = (words, kind = "") => el("span", { className: `chip ${kind}` }, words);
  const figure = (label, ...value) => el("div", {}, el("dt", {}, label), el("dd", {}, value));
  const valid = node.score !== null;
  const pane = el("div", { id: "pane", role: "tabpanel", tabIndex: 0 });
  const names = Object.keys(TABS).filter((name) => name !== "Commands" || packed.commands[node.id]);
  const tabs = names.map((name) => el("button", { role: "tab", onclick: () => name === openTab || turnTo(name), onkeydown: step }, name));

  function turnTo(name) {
    choose(name);
    history.replaceState(null, "", addressOf(node.id));
  }

  function step(event) {
    const place = tabs.indexOf(event.target);
    const next = { ArrowRight: (place + 1) % tabs.length, ArrowLeft: place - 1, Home: 0, End: -1 }[event.key];
    if (next === undefined || event.altKey) return;
    event.preventDefault();
    tabs.at(next).focus();
    turnTo(names.at(next));
  }

  async function choose(name) {
    openTab = pane.ariaLabel = name;
    for (const tab of tabs) Object.assign(tab, { ariaSelected: String(tab.textContent === name), tabIndex: tab.textContent === name ? 0 : -1 });
    const content = await TABS[name](run, node);
    if (openTab === name) pane.replaceChildren(...el("div", {}, content).childNodes);
  }

  $("node").replaceChildren(
    el("div", { className: "controls" },
      heading(`Node ${node.id}`),
      chip(node.action),
      node.hint && chip(`for hint ${node.hint}`),
      !valid && chip(node.status, "buggy"),
      run.bests.includes(node.id) && chip(node.id === run.bests.at(-1) ? "winner" : "set a new best", "winner")),
    el("dl", { className: "figures" },
      valid && figure("Score", showScore(node.score)),
      valid && figure("Reward", node.reward.toFixed(3)),
      figure("Run time", showTime(node.seconds))),
    note(
      node.parent ? [node.parents.length > 1 ? "Parents: " : "Parent: ", nodeLinks(node.parents)] : "No parent",
      node.children.length > 0 && [" · Children: ", nodeLinks(node.children)]),
    el("div", { className: "tabs", role: "tablist" }, tabs),
    pane,
  );
  return choose(names.find((name) => name.toLowerCase() === linkedTab) ?? "Idea");
}

const codeOf = async (node) => (packed.code[node.id] ? unpack(packed.code[node.id]) : {});

function leftOut(node) {
  const command = el("code", {}, `git -C solutions.git show node/${node.id}`);
  return note("This page does not hold this node's code. In the run folder: ", command);
}

async function ideaPane(run, node) {
  const { plan, problem, findings } = await codeOf(node);
  const part = (title, words) => words && [el("h4", {}, title), el("p", { className: "prose" }, words)];
  const cited = run.lessons.filter((lesson) => node.cited.includes(lesson.id));
  return [
    part("Plan", plan ?? node.title),
    plan === undefined && leftOut(node),
    part(`Why it is ${node.status}`, problem),
    part("Findings", findings),
    el("h4", {}, cited.length ? "Lessons cited" : "It cites no lesson."),
    cited.map(lessonRow),
  ];
}

function folded(title, open, draw) {
  const details = el("details", { open }, el("summary", {}, title), open && draw());
  if (!open) details.addEventListener("toggle", () => details.append(draw()), { once: true });
  return details;
}

async function diffPane(run, node) {
  const { diff } = await codeOf(node);
  if (!diff) return leftOut(node);
  if (!diff.length) return note("No file changed.");
  const kinds = { "+": "added", "-": "removed", "@": "hunk", "\\": "hunk" };
  const line = (text) => el("span", { className: kinds[text[0]] ?? "" }, text);
  let characters = 0;
  return diff.map(({ path, change, hunks }) =>
    folded([path, " ", el("small", {}, change)], (characters += hunks.length) < OPEN_BELOW, () =>
      el("pre", { className: "diff" }, hunks.split("\n").slice(0, -1).map(line))));
}

async function filesPane(run, node) {
  const line = [];
  for (let step = node; step; step = run.node(step.parent)) line.unshift(step);
  const files = new Map();
  for (const { diff } of await Promise.all(line.map(codeOf))) {
    if (!diff) return leftOut(node);
    for (const { path, change, hunks } of diff) {
      if (change === "deleted") files.delete(path);
      else files.set(path, patched(files.get(path) ?? [], hunks));
    }
  }
  const show = (path) => folded(path, path === "main.py", () => el("pre", {}, files.get(path).join("\n")));
  return [...files.keys()].sort().map(show);
}

// The lines of a file after git's hunks are applied to it.
function patched(before, hunks) {
  const after = [];
  let read = 0;
  for (const line of hunks.split("\n")) {
    if (line[0] === "@") {
      const [, start, length] = line.match(/^@@ -(\d+)(?:,(\d+))?/);
      while (read < (length === "0" ? start : start - 1)) after.push(before[read++]);
    }
    if (line[0] === " " || line[0] === "+") after.push(line.slice(1));
    if (line[0] === " " || line[0] === "-") read++;
  }
  return after.concat(before.slice(read));
}

async function logPane(run, node) {
  const path = el("code", {}, `nodes/${node.id}/log.txt`);
  if (!packed.logs[node.id]) return note("This page does not hold this node's log. In the run folder: ", path);
  return [el("pre", {}, (await unpack(packed.logs[node.id])) || "It printed nothing."), note("From ", path)];
}

async function commandsPane(run, node) {
  const path = el("code", {}, `nodes/${node.id}/commands.txt`);
  return [el("pre", {}, await unpack(packed.commands[node.id])), note("What its author ran before it was scored. From ", path)];
}
