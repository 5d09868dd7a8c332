// The state of the page: the cards, the current and the selected ones, the enlarged sample, and the decisions shown.

import { fetchDocument, formatCount, getRunPath, getUndoSteps, queryAll, queryOne } from "./dom.js";

const KIND_LABELS = { keep: "Keep", drop: "Drop", withdrawn: "Withdrawn" };
const viewer = queryOne("#viewer");
let decisions;
let loadedSearch = location.search;
let pageRequestCount = 0;
let sampleRequestCount = 0;

export const getCards = () => queryAll(".card");
export const getCurrentCard = () => queryOne(".card.is-current");
export const getSelectedCards = () => queryAll(".card:has(:checked)");
export const isViewerOpen = () => !viewer.hidden;
export const isPageLoaded = () => loadedSearch === location.search;

/** Return the cards that a decision applies to: the enlarged one, the selected ones, or the current one. */
export function getTargetCards() {
  const selected = isViewerOpen() ? [] : getSelectedCards();
  return selected.length ? selected : queryAll(".card.is-current");
}

/** Show the page at the current URL. With `hasNewFilters`, also replace the controls. A later call supersedes this one. */
export async function loadPage(hasNewFilters) {
  const requestNumber = ++pageRequestCount;
  const search = location.search;
  queryOne("#results").ariaBusy = true;
  const page = await fetchDocument(location.href).finally(() => (queryOne("#results").ariaBusy = null));
  if (requestNumber !== pageRequestCount) return;
  loadedSearch = search;
  for (const image of queryAll("#results img")) if (!image.complete) image.removeAttribute("src"); // cancels its request
  const isSearching = document.activeElement.matches("#filters input");
  for (const selector of ["#run", "#results", ...(hasNewFilters ? ["#filters"] : [])]) {
    queryOne(selector).replaceWith(queryOne(selector, page));
  }
  if (isSearching && hasNewFilters) queryOne("#filters input").select(); // or the next letters would act as shortcuts
  queryOne("main").scrollTop = 0;
  initializeResults();
}

export function initializeResults() {
  getCards()[0]?.setAttribute("tabindex", 0);
  showDecisions(JSON.parse(queryOne("#results").dataset.decisions));
}

/** Make `card` the current one, and show it in the viewer if that is open. */
export async function setCurrentCard(card) {
  markCurrentCard(card);
  card.scrollIntoView({ block: "nearest" });
  if (isViewerOpen()) await loadSample(card);
  else if (document.activeElement.id !== "note") card.focus({ preventScroll: true });
}

export function markCurrentCard(card) {
  for (const other of getCards()) {
    other.classList.toggle("is-current", other === card);
    other.tabIndex = other === card ? 0 : -1;
  }
  updateControls();
}

export function selectCards(cards, isSelected) {
  for (const card of cards) queryOne("input", card).checked = isSelected;
  updateControls();
}

export async function setViewerOpen(isOpen) {
  if (isOpen === isViewerOpen()) return;
  viewer.hidden = !isOpen;
  queryOne("main").inert = isOpen;
  queryOne("#sample").replaceChildren();
  if (isOpen) viewer.focus();
  if (getCurrentCard()) await setCurrentCard(getCurrentCard());
}

async function loadSample(card) {
  const requestNumber = ++sampleRequestCount;
  const page = await fetchDocument(`${getRunPath()}/samples/${card.dataset.id}`);
  if (requestNumber !== sampleRequestCount) return;
  queryOne("#sample").dataset.id = card.dataset.id;
  applyLabelVisibility(page);
  queryOne("#sample").replaceChildren(...page.body.children);
  showDecisions(decisions);
  const nextCard = getCards()[getCards().indexOf(card) + 1];
  if (nextCard) new Image().src = queryOne("img", nextCard).src.replace(/small-(\w+\.svg)$/, "large-$1"); // prefetches it
}

export function toggleLabels() {
  const button = queryOne("#toggle-labels");
  button.ariaPressed = button.ariaPressed !== "true";
  applyLabelVisibility(viewer);
}

function applyLabelVisibility(root) {
  const kind = queryOne("#toggle-labels").ariaPressed === "true" ? "labeled" : "plain";
  for (const image of queryAll("img", root)) {
    image.setAttribute("src", image.getAttribute("src").replace(/(labeled|plain)\.svg$/, `${kind}.svg`));
  }
}

/** Show the server's `states` by sample id, and `pendingCount`. */
export function showDecisions(newDecisions) {
  decisions = newDecisions;
  for (const badge of queryAll(".decision")) {
    const state = decisions.states[badge.closest("[data-id]").dataset.id];
    badge.hidden = !state;
    if (!state) continue;
    Object.assign(badge.dataset, { kind: state.kind, effect: state.effect });
    badge.textContent = KIND_LABELS[state.kind] + (state.effect === "applied" ? "" : `, ${state.effect}`);
    badge.title = state.note;
  }
  const note = decisions.states[queryOne("#sample").dataset.id]?.note;
  for (const element of queryAll("#decision-note")) Object.assign(element, { hidden: !note, textContent: `Note: ${note}` });
  const applyButton = queryOne("#apply");
  applyButton.textContent = decisions.pendingCount ? `Apply ${formatCount(decisions.pendingCount, "decision")}` : "Run again";
  applyButton.classList.toggle("is-pending", decisions.pendingCount > 0);
  updateControls();
}

export function updateControls() {
  const cards = getTargetCards();
  const hasSelection = getSelectedCards().length > 0;
  const name = cards.length ? queryOne(".name", cards[0]).textContent : "No selection";
  queryOne("#target").textContent = hasSelection && !isViewerOpen() ? `${formatCount(cards.length, "sample")} selected` : name;
  queryOne("#select-all")?.replaceChildren(hasSelection ? "Clear selection" : "Select page");
  for (const button of queryAll("#actions button")) {
    button.disabled = button.dataset.action === "undo" ? !getUndoSteps().length : !cards.length;
  }
}
