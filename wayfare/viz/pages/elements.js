// DOM helpers. Strings become text nodes, so text from a run is never parsed as HTML.
"use strict";

const byId = (id) => document.getElementById(id);

/** The characters that `wayfare.utils.terminal.escape_text` escapes: control codes, bidi overrides and lone surrogates. */
const UNSAFE_CHARACTERS = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\p{Surrogate}]/gu;

/** Replace invisible and text-reordering characters with visible escape sequences. */
function escapeText(text) {
  return text.replaceAll("\r\n", "\n").replace(UNSAFE_CHARACTERS, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length <= 2 ? `\\x${code.padStart(2, "0")}` : `\\u${code}`;
  });
}

function setText(id, text) {
  byId(id).textContent = escapeText(text);
}

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element[name] = value;
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(...children.map((child) => (typeof child === "string" ? escapeText(child) : child)));
  return element;
}

function createHtml(tag, attributes, ...children) {
  return populateElement(document.createElement(tag), attributes, children);
}

function createSvg(tag, attributes, ...children) {
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function createTranscriptLine(className, speaker, text) {
  const content = createHtml("span", { dir: "auto" }, text);
  return createHtml("div", { class: `talk ${className}` }, createHtml("b", {}, speaker), content);
}

function createOutcomeBadge(outcome) {
  const className = { Success: "good", "Not scored": "muted" }[outcome] ?? "bad";
  return createHtml("span", { class: `badge ${className}` }, outcome);
}

/** The agent's marker at [x, y], rotated `yaw` radians counterclockwise from up. `pixelSize` is in SVG units. */
function createAgentMarker([x, y], yaw, pixelSize) {
  return createSvg("path", {
    class: "agent",
    d: "M0 -12L8 8L0 4L-8 8Z",
    transform: `translate(${x} ${y}) rotate(${(-yaw * 180) / Math.PI}) scale(${pixelSize})`,
  });
}

/** Set an SVG's viewBox to contain `points` with a margin. Returns the size of a CSS pixel in SVG units. */
function fitViewBox(svgElement, points, margin) {
  const reduceAxis = (select, axis) => points.reduce((value, point) => select(value, point[axis]), points[0][axis]);
  const left = reduceAxis(Math.min, 0) - margin;
  const top = reduceAxis(Math.min, 1) - margin;
  const width = reduceAxis(Math.max, 0) + margin - left;
  const height = reduceAxis(Math.max, 1) + margin - top;
  svgElement.setAttribute("viewBox", `${left} ${top} ${width} ${height}`);
  return Math.max(width / svgElement.clientWidth, height / svgElement.clientHeight);
}
