// Searches the table's findings and the name index of name_index.py. It is appended to page.js.
const PAGE_SIZE = 25;
const INDEX_FIELD_COUNT = 6;
const settings = JSON.parse(getElement("search").dataset.settings);
const tableBody = getElement("table").tBodies[0];
const queryInput = getElement("query");
const ruleSelect = getElement("rule");
const normalizeText = (text) => text.normalize("NFC").toLowerCase().replaceAll("\\", "/");
const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const quoteArgument = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
const escapeControls = (text) =>
  text.replace(new RegExp(settings.controlPattern, "gu"), (character) => {
    return `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  });

// A row is one rule's findings on one sample, or a sample without any. Only rows of the table have an `element`.
function createRow(fields, otherText) {
  const names = [fields.key, fields.image, fields.label].filter(Boolean).map(normalizeText);
  const text = normalizeText(`${fields.key} ${fields.label?.split("/").pop() ?? ""} ${otherText}`);
  return Object.assign(fields, { sampleId: `${fields.split}/${fields.key}`, names, text });
}

function readTableRow(element) {
  const [nameCell, splitCell, , ruleCell] = element.cells;
  const readValue = (name, source) => (element.dataset[name] ? JSON.parse(element.dataset[name]) : source.textContent);
  const paths = [...nameCell.querySelectorAll(".copyable")];
  const fields = {
    ...Object.fromEntries(paths.map((path) => [path.firstChild.textContent.toLowerCase(), getExactText(path)])),
    key: readValue("key", nameCell.querySelector(".name")),
    split: readValue("split", splitCell),
    rule: ruleCell.firstChild.textContent,
    element,
  };
  const texts = [...element.cells].map((cell) => cell.textContent);
  return createRow(fields, texts.slice(1).join(" "));
}

// Return the rows of the name index that the table lacks.
async function readIndexRows() {
  const listedIds = new Set(tableRows.map((row) => `${row.rule}/${row.sampleId}`));
  const rows = [];
  for (const template of document.querySelectorAll("template[data-status]")) {
    const { status } = template.dataset;
    const bytes = Uint8Array.from(atob(template.content.textContent), (character) => character.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    const values = (await new Response(stream).text()).split("\0");
    for (let start = 0; start + INDEX_FIELD_COUNT < values.length; start += INDEX_FIELD_COUNT) {
      const [key, split, image, label, rules, decision] = values.slice(start, start + INDEX_FIELD_COUNT);
      const chips = [status, { keep: "kept", drop: "dropped" }[decision]].filter(Boolean);
      for (const rule of status === "unverified" ? [status] : rules.split(" ")) {
        const fields = { key, split, image, label, rule, chips };
        const row = createRow(fields, [split, ...chips, rule].join(" "));
        if (!listedIds.has(`${rule}/${row.sampleId}`)) rows.push(row);
      }
    }
  }
  return rows;
}

function setExactText(copyable, text) {
  copyable.dataset.text = JSON.stringify(text);
  copyable.querySelector("code").textContent = escapeControls(text);
}

function renderIndexRow(row) {
  const element = getElement("index-row").content.firstElementChild.cloneNode(true);
  const [nameCell, splitCell, statusCell, ruleCell, findingCell] = element.cells;
  nameCell.querySelector(".name").textContent = escapeControls(row.key);
  const [image, label] = nameCell.querySelectorAll(".copyable");
  for (const [copyable, path] of [[image, row.image], [label, row.label]]) {
    if (path) setExactText(copyable, path);
    else copyable.remove();
  }
  splitCell.textContent = escapeControls(row.split);
  for (const chip of row.chips) {
    const properties = { className: `chip ${chip}`, textContent: chip };
    statusCell.append(Object.assign(document.createElement("span"), properties), " ");
  }
  ruleCell.firstChild.textContent = row.rule;
  findingCell.textContent = row.rule ? "This page does not hold the message." : "No finding.";
  return element;
}

// Return the rows of the samples that `name` names as in `sanitizer why`, or else those that contain each of its words.
function findRows(rows, name) {
  const query = normalizeText(name).replace(/^(?:(?:\.\.?|~)\/)+/, "");
  const suffixes = ["/", "#", "::"].map((separator) => separator + query);
  const isName = (text) => text === query || suffixes.some((suffix) => text.endsWith(suffix));
  const namedRows = query ? rows.filter((row) => row.names.some(isName)) : [];
  if (namedRows.length) return { isExact: true, matches: namedRows };
  // Every path contains the source's directory, so only a query with a separator is compared with paths.
  const isPath = query.includes("/");
  const hasWord = (row, word) => row.text.includes(word) || (isPath && row.names.some((text) => text.includes(word)));
  const words = query.split(/\s+/);
  return { isExact: false, matches: rows.filter((row) => words.every((word) => hasWord(row, word))) };
}

function describeTable(rowCount) {
  const counts = ruleSelect.value ? [settings.ruleCounts[ruleSelect.value]] : Object.values(settings.ruleCounts);
  const total = counts.reduce((sum, count) => sum + count, 0);
  const prefix = rowCount < total ? `The first ${rowCount.toLocaleString("en")} of ` : "";
  return total ? `${prefix}${formatCount(total, "finding")}.` : "Type a name to look up its sample.";
}

function describeMatches(isExact, matches, shownRows) {
  const sampleCount = new Set(matches.map((row) => row.sampleId)).size;
  const subject = `${formatCount(sampleCount, "sample")} ${sampleCount === 1 ? "has" : "have"}`;
  const omitted = Object.entries(settings.omittedCounts).map(([key, count]) => formatCount(count, `${key} sample`));
  const mayOmitOrphans = settings.hasOmittedFindings && settings.ruleCounts["label-orphan"];
  const sentences = [];
  if (sampleCount) sentences.push(`${subject} ${isExact ? "this name" : "these words"}.`);
  else if (omitted.length || mayOmitOrphans) sentences.push("Nothing here matches, but the file may exist.");
  else sentences.push("No sample of this run matches: the name is misspelled, or the run did not read the file.");
  if (omitted.length) sentences.push(`This page does not list all ${omitted.join(" and ")}.`);
  if (!isExact && settings.hasOmittedFindings) sentences.push("Only the messages that this page holds were searched.");
  if (shownRows.length < matches.length) {
    sentences.push(`The filter ${ruleSelect.value} hides ${formatCount(matches.length - shownRows.length, "row")}.`);
  }
  return sentences.join(" ");
}

const tableRows = [...tableBody.rows].map(readTableRow);
let allRowsPromise;
let rowLimit;

async function showMatches(maxRowCount = PAGE_SIZE) {
  rowLimit = maxRowCount;
  getElement("search").ariaBusy = "true";
  if (queryInput.value && !allRowsPromise) {
    getElement("matches").textContent = "Searching…";
    allRowsPromise = readIndexRows().then((rows) => [...tableRows, ...rows]);
  }
  const allRows = await allRowsPromise;
  const name = queryInput.value.trim().replace(/^(["'])(.*)\1$/, "$2"); // file managers copy a path with quotes
  const { isExact, matches } = findRows(name ? allRows : tableRows, name);
  const shownRows = matches.filter((row) => !ruleSelect.value || row.rule === ruleSelect.value);
  tableBody.replaceChildren();
  for (const row of shownRows.slice(0, rowLimit)) tableBody.append(row.element ?? renderIndexRow(row));
  getElement("table").hidden = !shownRows.length;
  getElement("more").hidden = shownRows.length <= rowLimit;
  getElement("matches").textContent = name
    ? describeMatches(isExact, matches, shownRows)
    : describeTable(shownRows.length);
  const isIncomplete = settings.hasOmittedFindings || Object.keys(settings.omittedCounts).length > 0;
  getElement("commands").hidden = !(name && isIncomplete);
  const argument = new Set(matches.map((row) => row.key)).size === 1 && isExact ? matches[0].key : name;
  const separator = argument.startsWith("-") ? "-- " : "";
  const command = `${settings.whyCommand} ${separator}${quoteArgument(argument)}`;
  setExactText(getElement("commands").firstElementChild, command);
  getElement("search").ariaBusy = "false";
}

// Each history entry stores the filter, so that Back and Forward restore the controls together with the table.
const getFilter = () => ({ query: queryInput.value, rule: ruleSelect.value });

function restoreFilter() {
  const filter = history.state ?? getFilter();
  queryInput.value = filter.query;
  ruleSelect.value = filter.rule;
  showMatches();
  history.replaceState(filter, "");
}

for (const control of [queryInput, ruleSelect]) {
  control.addEventListener("input", () => {
    showMatches();
    history.replaceState(getFilter(), "");
  });
}
for (const link of document.querySelectorAll("[data-rule]")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    history.pushState({ query: "", rule: link.dataset.rule }, "", link.hash);
    restoreFilter();
    getElement("examples").scrollIntoView();
    ruleSelect.focus({ preventScroll: true });
  });
}
getElement("more").addEventListener("click", () => showMatches(rowLimit * 4));
for (const type of ["pageshow", "popstate"]) addEventListener(type, restoreFilter);
