// The report's episode table. Everything that it shows is a function of the view in the URL (see address.js).
"use strict";

const PAGE_SIZE = 25;
const ROW_FIELDS = "key scan instruction outcome fileIndex indexInFile hasVideo length spl ne ndtw steps questions".split(" ");
const createFormatter = (digits, scale = 1) => (value) => (value == null ? "" : (scale * value).toFixed(digits));
const COLUMNS = [
  { field: "key", title: "Episode", className: "left" },
  { field: "instruction", title: "Instruction", className: "left wide", format: (text) => text.slice(0, 300).toWellFormed() },
  { field: "outcome", title: "Outcome", className: "left", format: createOutcomeBadge },
  { field: "spl", title: "SPL (%)", format: createFormatter(1, 100) },
  { field: "ndtw", title: "nDTW (%)", format: createFormatter(1, 100) },
  { field: "ne", title: "NE (m)", format: createFormatter(2) },
  { field: "length", title: "Shortest (m)", format: createFormatter(1) },
  { field: "steps", title: "Steps", format: createFormatter(0) },
  { field: "questions", title: "Questions", format: createFormatter(0) },
  { field: "hasVideo", title: "Video", format: (hasVideo) => (hasVideo ? "▶" : "") },
];
const collator = new Intl.Collator("en", { numeric: true });

/** Convert a run's value arrays to objects, and add the `tags` that the outcome filter matches. */
function buildRows(run) {
  const gainedKeys = new Set(run.gained);
  const lostKeys = new Set(run.lost);
  return run.rows.map((values) => {
    const row = Object.fromEntries(ROW_FIELDS.map((field, index) => [field, values[index]]));
    row.tags = [row.outcome];
    if (row.outcome !== "Success" && row.outcome !== "Not scored") row.tags.push("Any failure");
    if (gainedKeys.has(row.key)) row.tags.push("Gained");
    if (lostKeys.has(row.key)) row.tags.push("Lost");
    if (row.hasVideo) row.tags.push("Has a video");
    return row;
  });
}

/** Return the rows that match a view's filters, in its sort order. Rows with no value sort last. */
function selectRows(rows, { search, outcome, scene, sort }) {
  const query = search.toLowerCase();
  const sortField = sort.replace(/^-/, "");
  const direction = sort.startsWith("-") ? -1 : 1;
  const isMatch = (row) =>
    (!outcome || row.tags.includes(outcome)) &&
    (!scene || row.scan === scene) &&
    (!query || `${row.key} ${row.instruction}`.toLowerCase().includes(query));
  return rows.filter(isMatch).sort(({ [sortField]: a }, { [sortField]: b }) => {
    if (a == null) return b == null ? 0 : 1;
    if (b == null) return -1;
    return direction * (typeof a === "string" ? collator.compare(a, b) : a - b);
  });
}

/** Parse a decimal integer. Returns null unless it is in [min, max]. */
function parseInteger(text, min, max) {
  return /^\d+$/.test(text) && min <= Number(text) && Number(text) <= max ? Number(text) : null;
}

function setOptions(id, emptyLabel, values) {
  const options = [...new Set(values)].sort().map((value) => new Option(escapeText(value), value));
  byId(id).replaceChildren(new Option(emptyLabel, ""), ...options);
}

/** Called by index.js with each run's episode table, and each metric's [name, label, unit]. */
function startReport(runs, metricLabels) {
  const pageTitle = document.title;
  let view = null;
  let run = null;
  let rows = [];
  let matchingRows = [];
  let renderCount = 0;

  /** Show a view. Each invalid part of it is reported, and replaced by its default. */
  function showView(requestedView) {
    view = { ...requestedView };
    renderCount += 1;
    byId("address-error").hidden = true;
    byId("step-error").hidden = true;
    byId("address-error").replaceChildren();
    if (parseInteger(view.run, 0, runs.length - 1) === null) {
      reportError(`This report has no run “${view.run}”. The first run is shown.`);
      view = parseAddress("");
    }
    if (runs[Number(view.run)] !== run) showRun(Number(view.run));
    validateParameter("outcome", !view.outcome || rows.some((row) => row.tags.includes(view.outcome)));
    validateParameter("scene", !view.scene || rows.some((row) => row.scan === view.scene));
    validateParameter("sort", COLUMNS.some(({ field }) => [field, `-${field}`].includes(view.sort)));
    matchingRows = selectRows(rows, view);
    const pageCount = Math.max(Math.ceil(matchingRows.length / PAGE_SIZE), 1);
    validateParameter("page", parseInteger(view.page, 1, pageCount) !== null);
    showTable(Number(view.page), pageCount);
    const row = rows.find(({ key }) => key === view.episode);
    if (view.episode !== null && !row) {
      reportError(`Run ${run.name} has no finished episode “${view.episode}”.`);
      view = { ...view, episode: null, step: "" };
    }
    document.title = row ? escapeText(`${row.key} · ${run.name} · Wayfare`) : pageTitle;
    if (row) openEpisode(row);
    else hideEpisode();
  }

  function reportError(message) {
    byId("address-error").append(createHtml("p", {}, message));
    byId("address-error").hidden = false;
  }

  function validateParameter(name, isValid) {
    if (isValid) return;
    reportError(`The address has ${name} “${view[name]}”, which run ${run.name} does not have. It is ignored.`);
    view[name] = DEFAULT_PARAMETERS[name];
  }

  function replaceView(changes) {
    showView({ ...view, ...changes });
    replaceAddress(view);
  }

  function pushView(changes, historyState = null) {
    showView({ ...view, ...changes });
    pushAddress(view, historyState);
  }

  function showRun(runIndex) {
    run = runs[runIndex];
    rows = buildRows(run);
    for (const section of document.querySelectorAll("[data-run]")) section.hidden = Number(section.dataset.run) !== runIndex;
    for (const tab of document.querySelectorAll("button[data-show]")) tab.ariaPressed = Number(tab.dataset.show) === runIndex;
    setOptions("outcome", "All outcomes", rows.flatMap((row) => row.tags));
    setOptions("scene", "All scenes", rows.map((row) => row.scan));
  }

  function createHeaderCell({ field, title, className }) {
    const order = { [field]: "ascending", [`-${field}`]: "descending" }[view.sort];
    const onclick = () => replaceView({ sort: order === "ascending" ? `-${field}` : field, page: "1" });
    return createHtml("th", { class: className, "aria-sort": order }, createHtml("button", { onclick }, title));
  }

  function createTableRow(row, columns) {
    const link = createHtml("a", { href: formatAddress({ ...view, episode: row.key, step: "" }) }, row.key);
    const createCell = ({ field, format, className }) =>
      createHtml("td", { class: className }, format ? format(row[field]) : link);
    const onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return; // The browser opens the link in a new tab.
      event.preventDefault();
      if (view.episode === null) pushView({ episode: row.key, step: "" }, { isOpenedFromTable: true });
    };
    return createHtml("tr", { onclick }, ...columns.map(createCell));
  }

  function showTable(page, pageCount) {
    const columns = COLUMNS.filter(({ field }) => rows.some((row) => ![null, false, ""].includes(row[field])));
    const pageRows = matchingRows.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE);
    for (const name of ["search", "outcome", "scene"]) {
      if (byId(name).value !== view[name]) byId(name).value = view[name];
    }
    byId("columns").replaceChildren(...columns.map(createHeaderCell));
    byId("rows").replaceChildren(...pageRows.map((row) => createTableRow(row, columns)));
    setText("count", `${matchingRows.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`);
    setText("page", `Page ${page} of ${pageCount}`);
    byId("back").disabled = page === 1;
    byId("forth").disabled = page === pageCount;
  }

  async function openEpisode(row) {
    const expectedRenderCount = renderCount;
    let episode;
    try {
      episode = (await loadEpisodes(row.fileIndex))[row.indexInFile];
    } catch (error) {
      reportError(error.message);
      view.episode = null;
      hideEpisode();
      return;
    }
    if (renderCount !== expectedRenderCount) return; // The user navigated while the file was loading.
    const rowIndex = matchingRows.indexOf(row);
    for (const [id, offset] of [["earlier", -1], ["later", 1]]) {
      const neighbor = matchingRows[rowIndex + offset];
      byId(id).disabled = !neighbor;
      byId(id).onclick = () => replaceView({ episode: neighbor.key, step: "" });
    }
    const lastStep = episode.actions.length;
    const step = view.step === "" ? lastStep : parseInteger(view.step, 0, lastStep);
    setText("step-error", `The address has step “${view.step}”, but this episode has steps 0 to ${lastStep}.`);
    byId("step-error").hidden = step !== null;
    const onStep = (selectedStep) => {
      view = { ...view, step: String(selectedStep) };
      replaceAddress(view);
    };
    showEpisode({ run, row, episode, metricLabels, initialStep: step ?? lastStep, onStep });
  }

  /** Undo the history entry that opened the episode, so that Back never returns to a duplicate of the table. */
  function handleDialogClose() {
    if (byId("episode").open || view.episode === null) return;
    if (history.state?.isOpenedFromTable) {
      hideEpisode();
      history.back();
    } else {
      replaceView({ episode: null, step: "" });
    }
  }

  for (const name of ["search", "outcome", "scene"]) {
    byId(name).oninput = () => replaceView({ [name]: byId(name).value, page: "1" });
  }
  for (const tab of document.querySelectorAll("[data-show]")) {
    tab.onclick = (event) => {
      event.preventDefault();
      if (tab.dataset.show !== view.run) pushView({ run: tab.dataset.show, outcome: "", scene: "", page: "1" });
    };
  }
  for (const link of document.querySelectorAll("[data-filter]")) {
    link.onclick = (event) => {
      event.preventDefault();
      if (!rows.some((row) => row.tags.includes(link.dataset.filter))) return;
      replaceView({ outcome: link.dataset.filter, scene: "", search: "", page: "1" });
      byId("episodes").scrollIntoView();
    };
  }
  byId("back").onclick = () => replaceView({ page: String(Number(view.page) - 1) });
  byId("forth").onclick = () => replaceView({ page: String(Number(view.page) + 1) });
  byId("close").onclick = () => byId("episode").close();
  byId("episode").onclose = handleDialogClose;
  watchAddress(showView);
}
