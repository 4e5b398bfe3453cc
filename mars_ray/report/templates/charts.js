"use strict";
// What both pages share: the packed data, number formats and Plotly's look.

const $ = (id) => document.getElementById(id);
const packed = JSON.parse($("data").textContent);

async function unpack(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// Strings become text nodes, so nothing that a model or a solution wrote is ever parsed as HTML.
function el(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

// Plotly reads tags in its labels.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

function showScore(value) {
  const whole = Math.abs(value) >= 1e5 && Math.abs(value) < 1e12;
  return whole ? Math.round(value).toLocaleString("en") : String(Number(value.toPrecision(5)));
}

function timeUnit(seconds) {
  const [size, name] = seconds > 10800 ? [3600, "hours"] : seconds > 300 ? [60, "minutes"] : [1, "seconds"];
  return { size, name };
}

function showTime(seconds) {
  const { size, name } = timeUnit(seconds);
  return `${Number((seconds / size).toPrecision(3))} ${name}`;
}

function axis(title, more) {
  const look = { gridcolor: colour("rule"), zeroline: false, automargin: true, ticklabelstandoff: 6 };
  return { title: { text: title, standoff: 8 }, ...look, ...more };
}

function plot(id, traces, layout, buttons = []) {
  const font = { family: getComputedStyle(document.body).fontFamily, size: 12, color: colour("soft") };
  const look = {
    font,
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    margin: { l: 8, r: 8, t: 12, b: 8 },
    showlegend: false,
    hovermode: "closest",
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("faint"), align: "left", font: { ...font, color: colour("ink") } },
    modebar: { bgcolor: "rgba(0,0,0,0)", color: colour("soft"), activecolor: colour("accent") },
    // On a phone, a drag must scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
  };
  const config = { responsive: true, displaylogo: false, displayModeBar: buttons.length > 0, modeBarButtons: [buttons] };
  return Plotly.react(id, traces, { ...look, ...layout }, config);
}

// Plotly cannot read CSS variables, so charts are redrawn when the colour scheme changes.
async function drawInEachScheme(draw) {
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  await draw();
}
