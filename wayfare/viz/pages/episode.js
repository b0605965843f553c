// The report's episode dialog: map, transcript and video. Positions are [x, z] in centimeters.
"use strict";

const ASSET_DIRECTORY = "report_files/";
const MAX_ACTION_GROUPS_PER_LINE = 3;
const episodeFiles = new Map();

/** Called by each episodes-N.js. */
function receiveEpisodes(fileIndex, episodes) {
  episodeFiles.get(fileIndex).resolve(episodes);
}

/** Return a promise of the episodes in one file. It is rejected if the file cannot be loaded. */
function loadEpisodes(fileIndex) {
  if (!episodeFiles.has(fileIndex)) {
    const request = Promise.withResolvers();
    const src = `${ASSET_DIRECTORY}episodes-${fileIndex}.js`;
    const onerror = () => {
      episodeFiles.delete(fileIndex);
      request.reject(new Error(`${src} cannot be loaded. Copy the report's whole directory.`));
    };
    episodeFiles.set(fileIndex, request);
    document.head.append(createHtml("script", { src, onerror }));
  }
  return episodeFiles.get(fileIndex).promise;
}

/** Return SVG path data for the segments on one floor, up to `lastIndex`. A segment between floors is on both. */
function buildPathData([points, floors], floor, lastIndex = Infinity) {
  const isVisible = (index) => index > 0 && index <= lastIndex && (floors[index] === floor || floors[index - 1] === floor);
  const formatSegment = (point, index) => `${isVisible(index - 1) ? "" : `M${points[index - 1]}`}L${point}`;
  return points.map((point, index) => (isVisible(index) ? formatSegment(point, index) : "")).join("");
}

/** Draw one floor at one step. `successRadius` is in meters, or null if success does not depend on distance. */
function drawMap(episode, successRadius, floor, step) {
  const plan = episode.plans.find((candidate) => candidate.floor === floor);
  const filterByFloor = ([items, floors]) => items.filter((_, index) => floors[index] === floor);
  const [positions, floors] = episode.path;
  const planBounds = episode.plans.map(({ bounds }) => bounds ?? []);
  const points = [positions, episode.reference[0], episode.goals[0], ...planBounds].flat();
  const pixelSize = fitViewBox(byId("map"), points, plan.image ? 50 : 200);
  const createCircle = (className, [cx, cy], r) => createSvg("circle", { class: className, cx, cy, r });
  const toRectangle = ([[x, y], [right, bottom]]) => ({ x, y, width: right - x, height: bottom - y });
  const createTargetRing = ([[x, y], [right, bottom]]) =>
    createCircle("ring", [(x + right) / 2, (y + bottom) / 2], Math.hypot(right - x, bottom - y) / 2 + 10 * pixelSize);
  const traveledPath = buildPathData(episode.path, floor, step);
  const goals = episode.targets[0].length ? [] : filterByFloor(episode.goals);
  const questions = episode.dialog.filter(({ index }) => index <= step && floors[index] === floor);
  byId("map").replaceChildren(
    ...(plan.image ? [createSvg("image", { href: ASSET_DIRECTORY + plan.image, ...toRectangle(plan.bounds) })] : []),
    ...filterByFloor(episode.distractors).map((box) => createSvg("rect", { class: "distractor", ...toRectangle(box) })),
    ...filterByFloor(episode.targets).map((box) => createSvg("rect", { class: "target", ...toRectangle(box) })),
    ...filterByFloor(episode.targets).map(createTargetRing),
    createSvg("path", { class: "reference", d: buildPathData(episode.reference, floor) }),
    ...(successRadius === null ? [] : goals.map((goal) => createCircle("radius", goal, 100 * successRadius))),
    ...goals.map((goal) => createCircle("goal", goal, 8 * pixelSize)),
    createSvg("path", { class: "ahead", d: buildPathData(episode.path, floor) }),
    createSvg("path", { class: "casing", d: traveledPath }),
    createSvg("path", { class: "walked", d: traveledPath }),
    ...(floors[0] === floor ? [createCircle("start", positions[0], 5 * pixelSize)] : []),
    ...questions.map(({ index }) => createCircle("question", positions[index], 7 * pixelSize)),
    ...(floors[step] === floor ? [createAgentMarker(positions[step], episode.yaws[step] / 100, pixelSize)] : []),
  );
  const createFloorTab = (floorPlan) =>
    createHtml(
      "button",
      { "aria-pressed": floorPlan.floor === floor, onclick: () => drawMap(episode, successRadius, floorPlan.floor, step) },
      `Floor ${floorPlan.floor + 1}`,
    );
  byId("floors").replaceChildren(...(episode.plans.length > 1 ? episode.plans.map(createFloorTab) : []));
}

function createLegend(episode, successRadius) {
  const createLine = (className) => createSvg("path", { class: className, d: "M2 6H20" });
  const createBox = (className) => createSvg("rect", { class: className, x: 9, y: 1, width: 10, height: 10 });
  const createDot = (className) => createSvg("circle", { class: className, cx: 14, cy: 6, r: 5.5 });
  const goalName = successRadius === null ? "target visible from here" : "goal";
  const entries = [
    ["start", createDot("start"), true],
    ["path", createLine("walked"), true],
    [episode.isShortest ? "shortest" : "reference", createLine("reference"), episode.reference[0].length],
    [goalName, episode.targets[0].length ? createBox("target") : createDot("goal"), episode.goals[0].length],
    ["distractor", createBox("distractor"), episode.distractors[0].length],
    ["question", createDot("question"), episode.dialog.length],
  ];
  return entries
    .filter(([, , isUsed]) => isUsed)
    .map(([name, symbol]) => createHtml("span", {}, createSvg("svg", {}, symbol), name));
}

/** Return the transcript as [action index, element] pairs. Consecutive movement actions share a line. */
function createTranscript(episode, actionNames) {
  const modelTexts = new Map(episode.modelTexts);
  const dialogTurns = new Map(episode.dialog.map((turn) => [turn.index, turn]));
  const lines = [];
  let actionGroups = [];
  let previousModelText = "";

  function flushActions() {
    if (!actionGroups.length) return;
    const text = actionGroups.map(({ action, count }) => actionNames[action] + (count > 1 ? ` ×${count}` : "")).join(", ");
    lines.push([actionGroups[0].index, createTranscriptLine("moves", actionGroups[0].index, text)]);
    actionGroups = [];
  }

  function addMessage(index, speaker, text) {
    flushActions();
    lines.push([index, createTranscriptLine(speaker, speaker, text)]);
  }

  episode.actions.forEach((action, index) => {
    if (modelTexts.has(index) && modelTexts.get(index) !== previousModelText) {
      previousModelText = modelTexts.get(index);
      addMessage(index, "Model", previousModelText);
    }
    if (dialogTurns.has(index)) {
      addMessage(index, "Agent", dialogTurns.get(index).question);
      addMessage(index, "Oracle", dialogTurns.get(index).answer);
    } else if (actionGroups.at(-1)?.action === action) {
      actionGroups.at(-1).count += 1;
    } else {
      if (actionGroups.length === MAX_ACTION_GROUPS_PER_LINE) flushActions();
      actionGroups.push({ index, action, count: 1 });
    }
  });
  flushActions();
  return lines;
}

function formatEpisodeMetrics(metrics, metricLabels) {
  return metricLabels
    .filter(([name]) => name in metrics && !/^(sr$|os$|os_|questions_)/.test(name))
    .map(([name, label, unit]) => `${label} ${+(metrics[name] * (unit === "%" ? 100 : 1)).toFixed(1)} ${unit}`.trim())
    .join(" · ");
}

/**
 * Show an episode's video, which calls `onStep` as it plays or is scrubbed.
 * Returns a function that pauses the video at a step.
 */
function showVideo(video, onStep) {
  byId("video").hidden = !video;
  byId("video").replaceChildren();
  if (!video) return () => {};
  const isGif = video.file.endsWith(".gif");
  const player = createHtml(isGif ? "img" : "video", { src: ASSET_DIRECTORY + video.file, controls: "" });
  byId("video").append(player);
  if (isGif || !video.poseFrames) {
    const hint = "This video cannot follow the slider. Run `wayfare video` to render an MP4 that can.";
    byId("video").append(createHtml("small", {}, hint));
    return () => {};
  }
  player.ontimeupdate = () => {
    // An element that has been removed can still emit a last event.
    if (player.isConnected) onStep(video.poseFrames.findLastIndex((frame) => frame <= player.currentTime * video.fps));
  };
  return (step) => {
    player.pause();
    // Seeking to the middle of the frame is robust to rounding.
    player.currentTime = (video.poseFrames[step] + 0.5) / video.fps;
  };
}

/** Fill and open the dialog at `initialStep`. `onStep` is called with each step that the user then selects. */
function showEpisode({ run, row, episode, metricLabels, initialStep, onStep }) {
  const lines = createTranscript(episode, run.actionNames);
  const actionCount = episode.actions.length;
  const slider = byId("moment");
  let currentStep = initialStep;

  function drawStep() {
    const distance = episode.distances[currentStep];
    const distanceText = distance == null ? "" : ` · ${distance.toFixed(1)} m to the goal`;
    const currentLineIndex = lines.findLast(([index]) => index <= currentStep)?.[0];
    slider.value = currentStep;
    setText("reading", `${currentStep} of ${actionCount} actions${distanceText}`);
    for (const [index, line] of lines) line.classList.toggle("now", index === currentLineIndex);
    drawMap(episode, run.successRadius, episode.path[1][currentStep], currentStep);
  }

  function updateStep(step) {
    if (step === currentStep) return;
    currentStep = step;
    drawStep();
    scrollToCurrentLine();
    onStep(step);
  }

  function scrollToCurrentLine() {
    const transcript = byId("transcript");
    const line = transcript.querySelector(".now");
    if (!line) return;
    const minScrollTop = line.offsetTop + line.offsetHeight - transcript.clientHeight;
    transcript.scrollTop = Math.min(Math.max(transcript.scrollTop, minScrollTop), line.offsetTop);
  }

  const seekVideo = showVideo(episode.video, updateStep);

  function selectStep(step) {
    seekVideo(step);
    updateStep(step);
  }

  setText("key", row.key);
  setText("run-name", `Run ${run.name}`);
  setText("instruction", row.instruction);
  setText("scores", formatEpisodeMetrics(episode.metrics, metricLabels));
  byId("verdict").replaceChildren(createOutcomeBadge(row.outcome));
  byId("legend").replaceChildren(...createLegend(episode, run.successRadius));
  for (const [index, line] of lines) line.onclick = () => selectStep(index);
  byId("transcript").replaceChildren(...lines.map(([, line]) => line));
  slider.max = actionCount;
  slider.oninput = () => selectStep(slider.valueAsNumber);
  if (!byId("episode").open) {
    byId("episode").showModal();
    byId("episode").focus();
  }
  drawStep();
  seekVideo(initialStep);
  byId("transcript").scrollTop = 0;
  if (initialStep < actionCount) scrollToCurrentLine();
}

function hideEpisode() {
  byId("video").replaceChildren();
  byId("episode").close();
}
