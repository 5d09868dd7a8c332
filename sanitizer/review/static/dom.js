// Helpers for elements, requests and messages. Markup comes only from the server, which escapes users' text.

const MESSAGE_MILLISECONDS = 6000;
let messageTimer;

export const queryOne = (selector, root = document) => root.querySelector(selector);
export const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];
export const getRunPath = () => `runs/${encodeURIComponent(queryOne("#run").dataset.runId)}`;
export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Return the response to a GET of `url`, or to a POST if there is a `body`. Throw an error unless it succeeded. */
export async function sendRequest(url, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(url, { priority: "high", ...options }).catch(() => {
    throw new Error("The server does not answer. Is `sanitizer review` still running?");
  });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response;
}

export async function fetchDocument(url) {
  return new DOMParser().parseFromString(await (await sendRequest(url)).text(), "text/html");
}

/** Return the ids of this tab's edits, oldest first. The key has the token, so it belongs to one server. */
export const getUndoSteps = () => JSON.parse(sessionStorage.getItem(location.pathname)) ?? [];
export const setUndoSteps = (steps) => sessionStorage.setItem(location.pathname, JSON.stringify(steps));

/** Show `text` in the header until it is clicked or a run starts. */
export const showNotice = (text) => Object.assign(queryOne("#run-error"), { hidden: !text, textContent: text });

export function showMessage(text, isError = false) {
  const element = queryOne("#message");
  element.textContent = text;
  element.classList.toggle("is-error", isError);
  clearTimeout(messageTimer);
  messageTimer = setTimeout(() => element.replaceChildren(), MESSAGE_MILLISECONDS * (isError ? 2 : 1));
}
