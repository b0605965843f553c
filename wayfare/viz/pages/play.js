// Displays the state that the server sends, and sends back one action at a time.
"use strict";

const ASK = 6;
// `codes` are physical key positions, so the controls are in the same place on every keyboard layout.
const CONTROLS = [
  { action: 1, name: "Forward", codes: ["KeyW", "ArrowUp"] },
  { action: 2, name: "Left", codes: ["KeyA", "ArrowLeft"] },
  { action: 3, name: "Right", codes: ["KeyD", "ArrowRight"] },
  { action: 4, name: "Look up", codes: ["KeyR"] },
  { action: 5, name: "Look down", codes: ["KeyF"] },
  { action: 0, name: "Stop", codes: ["KeyX"] },
];
const NEXT_EPISODE = 0;
const questionInput = byId("question");
/** Action ids and questions that the server has not yet acknowledged. The first one is in flight. */
const pendingActions = [];
let state = null;

const isQuestion = (action) => typeof action === "string";
const isTyping = () => byId("form").contains(document.activeElement);

/** Request the next state. On failure, show the cause and return null. */
async function requestState(options) {
  try {
    const response = await fetch("state", options);
    if (response.ok) {
      const nextState = await response.json();
      setText("problem", "");
      return nextState;
    }
    setText("problem", await response.text());
  } catch {
    setText("problem", "Wayfare has stopped. Repeat the command to continue.");
  }
  return null;
}

function submitAction(action) {
  pendingActions.push(action);
  showTranscript();
  if (pendingActions.length === 1) sendPendingActions();
}

/** Send the pending actions in order. Those that remain after a failure, or when an episode ends, are dropped. */
async function sendPendingActions() {
  while (pendingActions.length) {
    const action = pendingActions[0];
    const previousState = state;
    const nextState = await requestState({ method: "POST", body: JSON.stringify({ turn: state.turn, action }) });
    const isDelivered =
      nextState !== null && (!isQuestion(action) || nextState.dialog[previousState.dialog.length]?.[0] === action);
    if (isDelivered) pendingActions.shift();
    if (!isDelivered || nextState.outcome || previousState.outcome) dropPendingActions();
    showState(nextState ?? state);
  }
}

/** Drop the pending actions, and return their questions to the input. */
function dropPendingActions() {
  const questions = pendingActions.splice(0).filter(isQuestion);
  if (!questions.length) return;
  questionInput.value = [...questions, questionInput.value].join(" ").trim();
  setText("problem", `${byId("problem").textContent} Your question was not answered. It is still in the box.`.trim());
}

function showState(nextState) {
  const hasEnded = Boolean(nextState.outcome);
  state = nextState;
  setText("title", state.title);
  if (state.image) byId("view").src = state.image;
  for (const card of document.querySelectorAll("[data-playing]")) card.hidden = hasEnded;
  byId("ended").hidden = !hasEnded;
  for (const { action, button } of CONTROLS) button.hidden = !state.actions?.includes(action);
  showTranscript();
  if (hasEnded) showOutcome();
  else showStep();
}

function showTranscript() {
  const pendingQuestions = pendingActions.filter(isQuestion);
  byId("transcript").replaceChildren(
    ...state.dialog.flatMap(([question, answer]) => [
      createTranscriptLine("Agent", "You", question),
      createTranscriptLine("Oracle", "Oracle", answer),
    ]),
    ...pendingQuestions.map((question) => createTranscriptLine("Agent", "You", question)),
  );
  byId("transcript").scrollTop = byId("transcript").scrollHeight;
  setText("waiting", pendingQuestions.length ? "Waiting for the oracle's answer…" : "");
}

function showStep() {
  setText("instruction", state.instruction);
  setText("steps", `step ${state.steps} of ${state.maxSteps}`);
  setText("budget", state.budget == null ? "" : `${Math.max(state.budget - state.dialog.length, 0)} questions left`);
  // The form stays visible when the episode ends. Hiding it would move the focus while the user may be typing.
  byId("asking").hidden = !state.actions.includes(ASK);
  const positions = state.trajectory.map(([forward, right]) => [right, -forward]);
  const pixelSize = fitViewBox(byId("trail"), positions, 1.5);
  byId("trail").replaceChildren(
    createSvg("polyline", { class: "walked", points: positions.join(" ") }),
    createSvg("circle", { class: "start", r: 4 * pixelSize }),
    createAgentMarker(positions.at(-1), state.compass, pixelSize),
  );
}

function showOutcome() {
  const createRow = (cells) => createHtml("tr", {}, ...cells.map((text) => createHtml("td", {}, text)));
  setText("outcome", state.outcome);
  setText("error", state.error ?? "");
  setText("budget", "");
  byId("outcome").className = state.outcome === "Success" ? "good" : "bad";
  byId("scores").replaceChildren(...state.scores.map(createRow));
  byId("failure").hidden = !state.error;
  byId("next").hidden = !state.more;
  byId("done").hidden = state.more;
  if (!isTyping()) byId("next").focus();
}

function handleKeyDown(event) {
  if (event.key === "Escape" && !event.isComposing) {
    document.activeElement.blur();
    if (state?.outcome) byId("next").focus();
    return;
  }
  if (!state || event.ctrlKey || event.metaKey || event.altKey) return;
  const isCharacter = [...event.key].length === 1 || event.key === "Dead" || event.key === "Process";
  if (isTyping()) {
    if (isCharacter) questionInput.focus();
    return;
  }
  const control = CONTROLS.find(({ codes, action }) => codes.includes(event.code) && state.actions?.includes(action));
  if (control && !event.shiftKey) {
    event.preventDefault();
    // Auto-repeat must not queue actions that continue after the key is released.
    if (!(event.repeat && pendingActions.length)) submitAction(control.action);
  } else if (isCharacter && event.key !== " " && !byId("asking").hidden) {
    // Any other character starts a question, so that its remaining letters are not taken for controls.
    if (event.key === "/" || event.code === "Slash") event.preventDefault();
    questionInput.focus();
  }
}

function handleSubmit(event) {
  event.preventDefault();
  const question = questionInput.value.toWellFormed();
  if (state.outcome) {
    if (state.more && !question.trim() && !pendingActions.length) submitAction(NEXT_EPISODE);
    return;
  }
  questionInput.focus();
  if (!question.trim()) return;
  questionInput.value = "";
  submitAction(question);
}

/** Label each control with the character of its key, where the browser exposes the layout. */
async function labelControlKeys() {
  const layout = await navigator.keyboard?.getLayoutMap().catch(() => null);
  for (const { codes, button } of CONTROLS) {
    if (layout?.has(codes[0])) button.firstChild.textContent = layout.get(codes[0]).toUpperCase();
  }
}

for (const control of CONTROLS) {
  const attributes = {
    hidden: "",
    onclick: () => submitAction(control.action),
    // A focused button would be activated again by a typed space.
    onmousedown: (event) => event.preventDefault(),
  };
  control.button = createHtml("button", attributes, createHtml("kbd", {}, control.codes[0].at(-1)), control.name);
  byId("controls").append(control.button);
}
byId("next").onclick = () => submitAction(NEXT_EPISODE);
byId("form").onsubmit = handleSubmit;
document.onkeydown = handleKeyDown;
labelControlKeys();
requestState().then((initialState) => initialState && showState(initialState));
