// Ratings and notes: their storage in the browser, and their exchange as delimited text.
const RATINGS = ["accept", "unsure", "exclude"];
const RATING_COLUMNS = ["scan", "output", "method", "status", "rating", "note"];
const FORMULA_PATTERN = /^'*\s*[=+\-@]/;  // also matches an escaped formula, so that escaping can be reversed
const unsavedReviews = new Map();  // by storage key, where the browser refuses storage

// All file: pages may share one storage, so the key includes the page's directory.
function getStorageKey({scan, output = ""}) {
  return JSON.stringify(["thinslice-review", new URL(".", location.href).pathname, scan, output]);
}

function loadReview({text}) {
  const key = getStorageKey(text), empty = {rating: "", note: ""};
  try {
    return unsavedReviews.get(key) ?? {...empty, ...JSON.parse(localStorage.getItem(key))};
  } catch {
    return empty;
  }
}

function saveReview(row, changes) {
  const key = getStorageKey(row.text), review = {...loadReview(row), ...changes};
  try {
    if (review.rating || review.note) localStorage.setItem(key, JSON.stringify(review));
    else localStorage.removeItem(key);
    unsavedReviews.delete(key);
  } catch {
    unsavedReviews.set(key, review);
    getElement("alert").textContent = "This browser cannot store ratings. Export them before you close the page.";
  }
}

// Return `records` as CSV or TSV. A string that a spreadsheet would evaluate gets a leading apostrophe.
function formatDelimitedText(records, delimiter) {
  const formatField = value => {
    if (typeof value !== "string") return value ?? "";
    const text = FORMULA_PATTERN.test(value) ? "'" + value : value;
    return text.includes(delimiter) || /["\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  };
  return records.map(record => record.map(formatField).join(delimiter) + "\n").join("");
}

// The inverse of `formatDelimitedText` for a tab.
function parseTsv(text) {
  const records = [[]];
  for (const [, quoted, plain, end] of text.matchAll(/(?:"((?:[^"]|"")*)"|([^\t\r\n]*))(\t|\r\n?|\n|$)/gy)) {
    const field = quoted?.replaceAll('""', '"') ?? plain;
    records.at(-1).push(field.startsWith("'") && FORMULA_PATTERN.test(field) ? field.slice(1) : field);
    if (!end) break;
    if (end !== "\t") records.push([]);
  }
  return records.filter(record => record.some(Boolean));
}

function exportRatings() {
  const records = data.rows.map(row => ({...row.text, ...loadReview(row)}));
  const fields = records.map(record => RATING_COLUMNS.map(key => record[key]));
  downloadText("thinslice-ratings.tsv", formatDelimitedText([RATING_COLUMNS, ...fields], "\t"), "text/tab-separated-values");
}

// Store the ratings and notes of the TSV `text`, and return a message. An empty field changes nothing.
function importRatings(text) {
  const [header = [], ...lines] = parseTsv(text);
  const missingColumn = ["scan", "output", "rating", "note"].find(key => !header.includes(key));
  if (missingColumn) return `Nothing was imported: the file has no column "${missingColumn}". Choose an exported TSV.`;
  const records = lines.map(line => Object.fromEntries(header.map((key, index) => [key, line[index] ?? ""])))
    .filter(record => record.rating || record.note);
  const invalid = records.find(({rating}) => rating && !RATINGS.includes(rating));
  if (invalid) return `Nothing was imported: rating must be one of ${RATINGS.join(", ")}, got "${invalid.rating}".`;
  const rowsByKey = new Map(data.rows.map(row => [getStorageKey(row.text), row]));
  const matched = records.filter(record => rowsByKey.has(getStorageKey(record)));
  for (const record of matched) {
    const {rating, note} = record;
    saveReview(rowsByKey.get(getStorageKey(record)), {...(rating && {rating}), ...(note && {note})});
  }
  return `Imported ${matched.length} of ${records.length} ratings.`
    + (matched.length < records.length ? " The others match no scan and output of this page." : "");
}

// Return the rating and note controls of `row`. `onChange` is called after each change is stored.
function createReviewControls(row, onChange) {
  const {rating, note} = loadReview(row), {scan} = row.text;
  const select = createElement("select", {className: "rating", ariaLabel: `Rating of ${scan}`},
    new Option("not rated", ""), ...RATINGS.map(name => new Option(name)));
  const input = createElement("input", {className: "note", ariaLabel: `Note on ${scan}`, placeholder: "Note", value: note});
  select.value = rating;
  select.oninput = () => { saveReview(row, {rating: select.value}); onChange(); };
  input.oninput = () => { saveReview(row, {note: input.value}); onChange(); };
  return createElement("div", {className: "row review"}, select, input);
}
