"use strict";
// Adds copying and zoom. The page is readable without its scripts, which never parse text as HTML.
const getElement = (id) => document.getElementById(id);

// Return the text of a `.copyable`, which has `data-text` if it displays escape sequences.
const getExactText = (element) =>
  element.dataset.text ? JSON.parse(element.dataset.text) : element.querySelector("code").textContent;

async function copyText(button) {
  getSelection().selectAllChildren(button.parentElement.querySelector("code"));
  try {
    await navigator.clipboard.writeText(getExactText(button.parentElement));
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected"; // a page that is served over plain HTTP has no clipboard access
  }
  button.addEventListener("blur", () => (button.textContent = "Copy"), { once: true });
}

function openZoom(figure) {
  const copy = figure.cloneNode(true);
  for (const frame of copy.querySelectorAll("button.frame")) frame.inert = true;
  for (const paths of copy.querySelectorAll("details")) paths.open = true;
  getElement("zoom-content").replaceChildren(copy);
  getElement("zoom").showModal();
  getElement("zoom").scrollTop = 0;
}

document.addEventListener("click", ({ target }) => {
  if (target.matches(".copyable button")) copyText(target);
  else if (target.closest("button.frame")) openZoom(target.closest("figure"));
  else if (target.matches("#zoom, #close")) getElement("zoom").close(); // only its backdrop targets the dialog itself
});
