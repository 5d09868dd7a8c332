// Connects the pointer, the keyboard and the browser's history to the view and the server.

import { getRunPath, getUndoSteps, queryAll, queryOne, sendRequest, setUndoSteps, showMessage, showNotice } from "./dom.js";
import * as view from "./view.js";

const SEARCH_DELAY_MILLISECONDS = 250;
const POLL_MILLISECONDS = 300;
const REFUSED_STATUS = 400;
const REPLACED_RUN_STATUS = 409;
let searchTimer;
let lastEdit = Promise.resolve();

/** Add `url` to the history and show it. `state` describes the entry: `isTyping` for a search in progress. */
async function navigateTo(url, hasNewFilters, state = null) {
  const isReplaced = history.state?.isViewer || (history.state?.isTyping && state?.isTyping);
  if (new URL(url, location).href === location.href && !isReplaced) history.replaceState(state, "");
  else history[isReplaced ? "replaceState" : "pushState"](state, "", url);
  if (view.isViewerOpen()) history.pushState({ isViewer: true }, "");
  await view.loadPage(hasNewFilters);
}

function submitFilters(isTyping) {
  clearTimeout(searchTimer);
  const parameters = new URLSearchParams([...new FormData(queryOne("#filters"))].filter(([, value]) => value));
  return navigateTo(parameters.size ? `?${parameters}` : ".", false, { isTyping });
}

/** Show the page that the pager's link with `relation` names, if there is one. */
async function changePage(relation, cardIndex = 0) {
  const link = queryOne(`.pager [rel=${relation}][href]`);
  if (!link) return;
  await navigateTo(link.href, false);
  await view.setCurrentCard(view.getCards().at(cardIndex));
}

function moveInOrder(step) {
  const cards = view.getCards();
  const card = cards[view.getCurrentCard() ? cards.indexOf(view.getCurrentCard()) + step : 0];
  return card ? view.setCurrentCard(card) : changePage(step > 0 ? "next" : "prev", step > 0 ? 0 : -1);
}

/** Move to the nearest card in the row above (`direction` -1) or below (1). */
function moveVertically(direction) {
  if (view.isViewerOpen() || !view.getCurrentCard()) return moveInOrder(direction);
  const origin = view.getCurrentCard().getBoundingClientRect();
  const [nearest] = view
    .getCards()
    .map((card) => ({ card, box: card.getBoundingClientRect() }))
    .map(({ card, box }) => ({ card, dy: (box.top - origin.top) * direction, dx: Math.abs(box.left - origin.left) }))
    .filter(({ dy }) => dy > 1)
    .sort((first, second) => first.dy - second.dy || first.dx - second.dx);
  return nearest && view.setCurrentCard(nearest.card);
}

function openViewer() {
  if (view.isViewerOpen() || !view.getCurrentCard()) return;
  history.pushState({ isViewer: true }, "");
  return view.setViewerOpen(true);
}

function toggleSelection() {
  view.selectCards(view.getCards(), !view.getSelectedCards().length);
}

/** Send `action` for the target cards, after any earlier edit. One for a single sample moves on to the next. */
function editDecisions(action) {
  const cards = action === "undo" ? [] : view.getTargetCards();
  if (action !== "undo" && !cards.length) return showMessage("Select a sample first.");
  const noteInput = queryOne("#note");
  const hasNote = action === "keep" || action === "drop";
  const note = hasNote ? noteInput.value : "";
  const listIds = (elements) => elements.map((card) => Number(card.dataset.id));
  const body = { action, note, samples: listIds(cards), visible: listIds(view.getCards()) };
  const [url, results] = [`${getRunPath()}/decisions`, queryOne("#results")];
  const nextCard = view.getCards()[view.getCards().indexOf(cards[0]) + 1];
  if (hasNote) noteInput.value = "";
  if (!view.isViewerOpen() && view.getSelectedCards().length) view.selectCards(cards, false);
  else if (hasNote && nextCard && !(action === "keep" && "cannotKeep" in cards[0].dataset)) view.setCurrentCard(nextCard);
  lastEdit = lastEdit.then(async () => {
    try {
      const steps = getUndoSteps();
      if (action === "undo" && !steps.length) return showMessage("There is nothing to undo in this tab.");
      const result = await (await sendRequest(url, action === "undo" ? { ...body, step: steps.pop() } : body)).json();
      setUndoSteps(result.step ? [...steps, result.step] : steps);
      showMessage(result.message);
      if (results.isConnected) view.showDecisions(result);
      else if (!view.isViewerOpen()) await view.loadPage(false);
    } catch (error) {
      noteInput.value ||= note;
      handleError(error);
      if (cards.length && error.status !== REFUSED_STATUS) {
        // The message of the next edit replaces that of this one, so a failure also gets a notice that remains.
        const subject = cards.length > 1 ? `${cards.length} samples` : queryOne(".name", cards[0]).textContent;
        showNotice(`The decision about ${subject} is not confirmed: ${error.message}`);
      }
    }
  });
}

function handleError(error) {
  showMessage(error.message, true);
  if (error.status === REPLACED_RUN_STATUS) showNewestRun();
}

async function showNewestRun() {
  history.replaceState(null, "");
  await view.setViewerOpen(false);
  await view.loadPage(true);
}

/** Show the progress of the run, if one is in progress, and then its result. With `isStarted`, start it first. */
async function followRun(isStarted) {
  const [button, progress] = [queryOne("#apply"), queryOne("#progress")];
  if (button.disabled) return;
  button.disabled = isStarted;
  try {
    await lastEdit;
    let status = await (await sendRequest("rerun", isStarted ? {} : undefined)).json();
    if (!isStarted && !status.running) return;
    button.disabled = true;
    showNotice("");
    while (status.running) {
      showProgress(progress, status);
      await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
      status = await (await sendRequest("rerun")).json();
    }
    if (status.error) return showNotice(`The run stopped: ${status.error}`);
    await showNewestRun();
    showMessage(`The new run ${queryOne("#run .failed, #run .incomplete") ? "did not pass" : "passed"}: ${queryOne("#counts").textContent}.`);
  } finally {
    button.disabled = false;
    progress.hidden = true;
  }
}

function showProgress(element, { stage, completed, total }) {
  const [bar, text] = element.children;
  element.hidden = false;
  text.textContent = total ? `${stage}: ${completed.toLocaleString("en")} of ${total.toLocaleString("en")}` : stage;
  if (total) bar.value = completed / total;
  else bar.removeAttribute("value");
}

function handleCardClick(event, card) {
  const cards = view.getCards();
  const anchor = cards.indexOf(view.getCurrentCard() ?? card);
  const index = cards.indexOf(card);
  if (event.shiftKey) view.selectCards(cards.slice(Math.min(anchor, index), Math.max(anchor, index) + 1), true);
  view.markCurrentCard(card);
  if (!event.shiftKey && event.target.closest(".frame")) return openViewer();
}

const CLICK_HANDLERS = {
  "[data-action]": (event, button) => editDecisions(button.dataset.action),
  "#run-error": () => showNotice(""),
  "#apply": () => followRun(true),
  "#select-all": toggleSelection,
  "#close": () => history.back(),
  "#previous": () => moveInOrder(-1),
  "#next": () => moveInOrder(1),
  "#toggle-labels": view.toggleLabels,
  ".card": handleCardClick,
  "#results a[href]": (event, link) => {
    if (event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    return navigateTo(link.href, true);
  },
};

const KEY_HANDLERS = {
  ArrowLeft: () => moveInOrder(-1),
  ArrowRight: () => moveInOrder(1),
  ArrowUp: () => moveVertically(-1),
  ArrowDown: () => moveVertically(1),
  "[": () => changePage("prev"),
  "]": () => changePage("next"),
  Enter: openViewer,
  Escape: () => (view.isViewerOpen() ? history.back() : view.selectCards(view.getCards(), false)),
  " ": () => view.selectCards(queryAll(".card.is-current"), !queryOne(".card.is-current :checked")),
  a: toggleSelection,
  k: () => editDecisions("keep"),
  d: () => editDecisions("drop"),
  w: () => editDecisions("withdraw"),
  u: () => editDecisions("undo"),
  r: () => followRun(true),
  l: view.toggleLabels,
  n: () => queryOne("#note").focus(),
  "/": () => queryOne("#filters input").select(),
  "?": () => queryOne("#help").togglePopover(),
};

function handleKey(event) {
  const { key, target } = event;
  if (target.id === "note" && !event.isComposing && (key === "Enter" || key === "Escape")) {
    target.blur();
    return (view.isViewerOpen() ? queryOne("#viewer") : view.getCurrentCard())?.focus();
  }
  const isControlKey = (key === "Enter" || key === " ") && target.closest("a, button, input, summary");
  const isHelpKey = key === "Escape" && queryOne("#help:popover-open");
  const isModified = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  if (isControlKey || isHelpKey || isModified || target.matches("select, input:not([type=checkbox])")) return;
  const handler = KEY_HANDLERS[key.length === 1 ? key.toLowerCase() : key];
  if (!handler) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("Arrow")) handler();
}

document.addEventListener("keydown", handleKey);
document.addEventListener("click", (event) => {
  const selector = Object.keys(CLICK_HANDLERS).find((candidate) => event.target.closest(candidate));
  if (selector) CLICK_HANDLERS[selector](event, event.target.closest(selector));
});
document.addEventListener("focusin", ({ target }) => target.matches(".card:focus-visible") && view.markCurrentCard(target));
document.addEventListener("input", ({ target }) => {
  if (!target.matches("#filters input")) return;
  clearTimeout(searchTimer);
  searchTimer = setTimeout(submitFilters, SEARCH_DELAY_MILLISECONDS, true);
});
document.addEventListener("change", ({ target }) => {
  if (target.matches("#filters select")) submitFilters(false);
  if (target.matches(".pager input")) {
    const url = new URL(location);
    url.searchParams.set("page", target.value);
    navigateTo(url, false);
  }
});
document.addEventListener("submit", async (event) => {
  event.preventDefault();
  await submitFilters(false);
  if (view.getCards().length) view.setCurrentCard(view.getCards()[0]);
});
window.addEventListener("popstate", async () => {
  clearTimeout(searchTimer);
  if (!view.isPageLoaded()) await view.loadPage(true);
  await view.setViewerOpen(Boolean(history.state?.isViewer && view.getCurrentCard()));
});
window.addEventListener("unhandledrejection", (event) => handleError(event.reason));

history.replaceState(null, "");
queryOne("#filters").reset(); // a browser restores the values that the controls had, which may differ from the URL
view.initializeResults();
followRun(false);
