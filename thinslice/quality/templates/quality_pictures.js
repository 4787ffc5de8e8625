// The labelled pictures, and the dialog that enlarges them. batching/preview.py describes their panels.
const PLANE_NAMES = Object.keys(data.planes);
const viewer = {rows: [], index: 0, planeIndex: 0};

// Return a relative URL for the relative POSIX `path`, whatever characters it contains.
const convertToUrl = path => "./" + path.toWellFormed().split("/").map(encodeURIComponent).join("/");

function createPicture({text}) {
  const panels = PLANE_NAMES.flatMap(plane => ["before", "after"].map(stage => createElement("span", {className: "panel"},
    createElement("span", {className: "caption"}, `${plane}, ${stage}`), ...createOrientationLabels(data.planes[plane]))));
  const alt = `${text.scan} before and after: ${PLANE_NAMES.join(", ")}`;
  const image = createElement("img", {loading: "lazy", src: convertToUrl(text.picture), alt});
  const picture = createElement("span", {className: "picture"}, image, ...panels);
  // Release 0.3.0 and earlier drew panels of unequal widths, which the labels would not fit.
  image.onload = () => picture.classList.toggle("unlabelled", image.naturalHeight !== data.panelSize);
  return picture;
}

// Enlarge the picture of `row`, which is one of `rows`, at the plane `planeIndex`.
function openViewer(rows, row, planeIndex) {
  viewer.rows = rows.filter(each => each.text.picture);
  viewer.planeIndex = planeIndex;
  getElement("viewer").showModal();
  showViewerRow(viewer.rows.indexOf(row));
  getElement("enlarged").focus();
}

function showViewerRow(index) {
  viewer.index = Math.min(Math.max(index, 0), viewer.rows.length - 1);
  const row = viewer.rows[viewer.index], {scan, method, attention} = row.text;
  getElement("viewerTitle").textContent = [scan, method, attention].filter(Boolean).join(" | ");
  getElement("viewerCount").textContent = `${viewer.index + 1} of ${viewer.rows.length}`;
  getElement("enlarged").replaceChildren(createPicture(row));
  showViewerReview();
  showViewerPlane(viewer.planeIndex);
}

function showViewerReview() {
  const row = viewer.rows[viewer.index];
  getElement("viewerReview").replaceChildren(createReviewControls(row, () => refreshReview(row)));
}

function showViewerPlane(index) {
  viewer.planeIndex = (index + PLANE_NAMES.length) % PLANE_NAMES.length;
  getElement("enlarged").style.setProperty("--plane-index", viewer.planeIndex);
  [...getElement("viewerPlanes").children].forEach((button, buttonIndex) => {
    button.ariaPressed = String(buttonIndex === viewer.planeIndex);
  });
}

function rateViewerRow(rating) {
  const row = viewer.rows[viewer.index];
  saveReview(row, {rating});
  showViewerReview();
  refreshReview(row);
}

function initializeViewer() {
  const actions = {
    ArrowLeft: () => showViewerPlane(viewer.planeIndex - 1),
    ArrowRight: () => showViewerPlane(viewer.planeIndex + 1),
    ArrowUp: () => showViewerRow(viewer.index - 1),
    ArrowDown: () => showViewerRow(viewer.index + 1),
    ...Object.fromEntries(RATINGS.map((rating, index) => [index + 1, () => rateViewerRow(rating)])),
  };
  getElement("viewerPlanes").append(...PLANE_NAMES.map(
    (plane, index) => createElement("button", {onclick: () => showViewerPlane(index)}, plane)));
  getElement("previousScan").onclick = actions.ArrowUp;
  getElement("nextScan").onclick = actions.ArrowDown;
  getElement("closeViewer").onclick = () => getElement("viewer").close();
  getElement("viewer").onkeydown = event => {
    if (!actions[event.key] || event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    actions[event.key]();
  };
}
