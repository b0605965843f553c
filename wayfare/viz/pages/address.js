// The report's view state, stored in the URL fragment: #RUN[/EPISODE][?search&outcome&scene&sort&page&step].
"use strict";

const DEFAULT_PARAMETERS = { search: "", outcome: "", scene: "", sort: "key", page: "1", step: "" };
// Browsers drop history updates beyond 100 to 200 in ten seconds, which dragging the slider would exceed.
const MAX_UPDATES_PER_SECOND = 8;
let recentUpdateCount = 0;
let deferredView = null;

/** Parse a URL fragment into a view, whose values are all strings. `episode` is null if none is open. */
function parseAddress(fragment) {
  const [, run, episode, query] = fragment.match(/^#?([^/?]*)(?:\/([^?]*))?(?:\?(.*))?$/s);
  const parameters = new URLSearchParams(query);
  const view = { run: run || "0", episode: episode ? decodeComponent(episode) : null };
  for (const [name, defaultValue] of Object.entries(DEFAULT_PARAMETERS)) view[name] = parameters.get(name) ?? defaultValue;
  return view;
}

function decodeComponent(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // A malformed key is reported as an unknown episode.
  }
}

function formatAddress(view) {
  const changedNames = Object.keys(DEFAULT_PARAMETERS).filter((name) => view[name] !== DEFAULT_PARAMETERS[name]);
  const query = new URLSearchParams(changedNames.map((name) => [name, view[name]])).toString();
  const episode = view.episode === null ? "" : `/${encodeURIComponent(view.episode)}`;
  return `#${view.run}${episode}${query && `?${query}`}`;
}

/** Store a view in the current history entry, immediately unless the rate limit has been reached. */
function replaceAddress(view) {
  deferredView = view;
  if (recentUpdateCount < MAX_UPDATES_PER_SECOND) flushAddress();
}

function flushAddress() {
  if (deferredView === null) return;
  history.replaceState(history.state, "", formatAddress(deferredView));
  deferredView = null;
  recentUpdateCount += 1;
  setTimeout(() => {
    recentUpdateCount -= 1;
    flushAddress();
  }, 1000);
}

/** Store a view in a new history entry. */
function pushAddress(view, historyState) {
  flushAddress();
  history.pushState(historyState, "", formatAddress(view));
}

/** Call `showView` with the current address, and again whenever the user navigates. */
function watchAddress(showView) {
  window.onpopstate = () => {
    deferredView = null;
    showView(parseAddress(location.hash));
  };
  window.onpopstate();
}
