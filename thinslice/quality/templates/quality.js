// The table of the quality control page: filters, order and tally.
const PAGE_SIZE = 100;
const DETAIL_KEYS = ["attention", "message", "output", "device", "picture", "paired_with"];  // too long for a column
const FILTER_IDS = ["find", "status", "ratingFilter", "flagged", "pictures"];
const STATUS_PRIORITIES = {failed: 99, "not reached": 98, modified: 1, skipped: 0.5};
const columnKeys = Object.keys(data.columns).filter(key => !DETAIL_KEYS.includes(key));
const collator = new Intl.Collator(undefined, {numeric: true});
const rowElements = new Map();  // of the displayed rows
let sortOrder = null;
let rowLimit = PAGE_SIZE;
let matchingRows = [];

const getPriority = ({text}) => (STATUS_PRIORITIES[text.status] ?? 0) + (text.attention?.split(",").filter(Boolean).length ?? 0);
const getValueProperty = input => input.type === "checkbox" ? "checked" : "value";

function compareRows(first, second) {
  if (!sortOrder) return getPriority(second) - getPriority(first) || !first.text.picture - !second.text.picture;
  const [a, b] = [first, second].map(row => row.numbers[sortOrder.key] ?? row.text[sortOrder.key] ?? "");
  if (a === "" || b === "") return (a === "") - (b === "");
  return sortOrder.sign * (typeof a === "number" && typeof b === "number" ? a - b : collator.compare(a, b));
}

// Each word of the query must occur in the text that the row displays.
function matchesFilters(row) {
  const {picture, ...text} = row.text, {rating, note} = loadReview(row);
  const [query, status, ratingFilter] = ["find", "status", "ratingFilter"].map(id => getElement(id).value);
  const searchedText = [...Object.values(text), note].join(" ").toLowerCase();
  return (!status || text.status === status)
    && (!ratingFilter || (rating || "not rated") === ratingFilter)
    && (!getElement("flagged").checked || getPriority(row) > 0)
    && query.toLowerCase().split(/\s+/).every(word => searchedText.includes(word));
}

function buildRow(row) {
  const {text} = row, body = createElement("tbody", {className: getPriority(row) ? "flagged" : ""});
  Object.assign(body.dataset, {status: text.status, rating: loadReview(row).rating});
  body.insertRow().append(...columnKeys.map(key => createElement("td", {className: key === "status" ? key : ""}, text[key] ?? "")));
  const details = createElement("div", {className: "details"});
  if (text.attention) details.append(createElement("b", {}, `Attention: ${text.attention}.`));
  if (text.output) details.append(createElement("a", {href: convertToUrl(text.output)}, text.output));
  details.append(...[text.message, text.paired_with, text.device].filter(Boolean).map(part => createElement("span", {}, part)));
  const cell = Object.assign(body.insertRow().insertCell(), {colSpan: columnKeys.length});
  cell.append(createElement("div", {className: "summary"}, details, createReviewControls(row, () => markRating(row))));
  if (text.picture && getElement("pictures").checked) {
    const button = createElement("button", {className: "enlarge", title: "Enlarge"}, createPicture(row));
    button.onclick = event => {
      const {left, width} = button.getBoundingClientRect();
      openViewer(matchingRows, row, event.detail ? Math.floor(PLANE_NAMES.length * (event.clientX - left) / width) : 0);
    };
    cell.append(button);
  }
  rowElements.set(row, body);
  return body;
}

function markRating(row) {
  if (rowElements.has(row)) rowElements.get(row).dataset.rating = loadReview(row).rating;
  renderTally();
}

// Show a review that was changed outside the table.
function refreshReview(row) {
  rowElements.get(row)?.querySelector(".review").replaceWith(createReviewControls(row, () => markRating(row)));
  markRating(row);
}

function renderTally() {
  const formatCounts = values => [...Map.groupBy(values, value => value)]
    .map(([value, group]) => `${group.length} ${value}`).join(", ");
  const statuses = formatCounts(data.rows.map(row => row.text.status));
  const ratings = formatCounts(data.rows.map(row => loadReview(row).rating || "not rated"));
  getElement("tally").textContent = `Status: ${statuses}. Rating: ${ratings}.`;
}

// The header stays in place, so that a focused heading keeps the focus.
function renderTable() {
  matchingRows = data.rows.filter(matchesFilters).sort(compareRows);
  for (const body of rowElements.values()) body.remove();
  rowElements.clear();
  getElement("table").append(...matchingRows.slice(0, rowLimit).map(buildRow));
  [...getElement("head").cells].forEach((heading, index) => {
    heading.ariaSort = sortOrder?.key !== columnKeys[index] ? null : sortOrder.sign > 0 ? "ascending" : "descending";
  });
  getElement("count").textContent = `${matchingRows.length} of ${data.rows.length} scans`;
  getElement("more").hidden = matchingRows.length <= rowLimit;
  renderTally();
}

function saveViewState() {
  const filters = FILTER_IDS.map(getElement).map(input => input[getValueProperty(input)]);
  history.replaceState({filters, sortOrder, rowLimit}, "");
}

function restoreViewState() {
  if (!history.state?.filters) return;
  ({sortOrder, rowLimit} = history.state);
  FILTER_IDS.map(getElement).forEach((input, index) => {
    input[getValueProperty(input)] = history.state.filters[index];
    if (input.selectedIndex < 0) input.selectedIndex = 0;  // a later batch left no row with that status
  });
}

function updateView() {
  renderTable();
  saveViewState();
}

function exportMatchingRows() {
  const keys = Object.keys(data.columns);
  const records = matchingRows.map(row => {
    const {rating, note} = loadReview(row);
    return [...keys.map(key => row.numbers[key] ?? row.text[key]), rating, note];
  });
  const text = formatDelimitedText([[...keys, "rating", "note"], ...records], ",");
  downloadText("thinslice-selection.csv", "\ufeff" + text, "text/csv");
}

for (const key of columnKeys) {
  const [heading, title] = data.columns[key];
  getElement("head").append(createElement("th", {title}, createElement("button", {onclick() {
    sortOrder = {key, sign: sortOrder?.key === key ? -sortOrder.sign : 1};
    updateView();
  }}, heading)));
}
getElement("status").append(...[...new Set(data.rows.map(row => row.text.status))].map(name => new Option(name, name)));
getElement("ratingFilter").append(...["not rated", ...RATINGS].map(name => new Option(name)));
for (const id of FILTER_IDS) getElement(id).oninput = () => { rowLimit = PAGE_SIZE; updateView(); };
getElement("more").onclick = () => { rowLimit += PAGE_SIZE; updateView(); };
getElement("csv").onclick = exportMatchingRows;
getElement("exportRatings").onclick = exportRatings;
getElement("importRatings").onclick = () => getElement("ratingsFile").click();
getElement("ratingsFile").onchange = async ({target}) => {
  if (!target.files.length) return;
  getElement("importStatus").textContent = importRatings(await target.files[0].text());
  target.value = "";
  renderTable();
};
addEventListener("storage", () => [...rowElements.keys()].forEach(refreshReview));  // from another tab
initializeViewer();
restoreViewState();
renderTable();
