// Lays out and renders the views, and fills the side panel.
const CAPTION_HEIGHT_PIXELS = 18;
const volumes = layers.flatMap(layer => [layer.volume, layer.weights]).filter(Boolean);
let layoutKey = "";
let captions = [];  // [element, layer] pairs
let isRenderPending = false;
let typedPoint = null;

// Return the number of columns at which `count` views are largest, if each needs a square.
function chooseColumnCount(count) {
  const {clientWidth, clientHeight} = getElement("views");
  const getSide = columns =>
    Math.min(clientWidth / columns, clientHeight / Math.ceil(count / columns) - CAPTION_HEIGHT_PIXELS);
  return Array.from({length: count}, (_, index) => index + 1).reduce((a, b) => getSide(b) > getSide(a) ? b : a);
}

// Rebuild the views if the choice of layers or planes has changed: a group for each layer, with a view for each plane.
function updateLayout() {
  const container = getElement("views"), choice = getElement("planes").value;
  const planeNames = choice ? [choice] : Object.keys(PLANES);
  const groups = state.isWiping ? [["leftLayer", "rightLayer"].map(id => layers[getElement(id).value])]
                                : layers.filter(layer => layer.checkbox.checked).map(layer => [layer]);
  // Planes run down a column, unless rows give larger views.
  const {clientWidth: width, clientHeight: height} = container;
  const hasRows = Math.min(width / 3, height / groups.length) > Math.min(width / groups.length, height / 3);
  const columnCount = choice ? chooseColumnCount(groups.length || 1) : hasRows ? 1 : groups.length;
  container.style.gridTemplateColumns = `repeat(${columnCount}, minmax(0, 1fr))`;
  container.classList.toggle("rows", hasRows);
  const key = JSON.stringify([choice, groups.map(group => group.map(layer => layer.name))]);
  if (key === layoutKey) return;
  layoutKey = key;
  const focused = state.views.find(view => view.canvas === document.activeElement);
  state.views = [];
  captions = [];
  container.replaceChildren(...groups.map(group => {
    const views = planeNames.map(name => new PlaneView(name, group));
    const groupCaptions = group.map(layer => [createElement("span"), layer]);
    state.views.push(...views);
    captions.push(...groupCaptions);
    return createElement("figure", {}, createElement("figcaption", {}, ...groupCaptions.map(([element]) => element)),
                         createElement("div", {className: "planes"}, ...views.map(view => view.element)));
  }));
  for (const view of state.views) {
    attachViewInput(view);
    view.revealCursor();
  }
  if (focused) (state.views.find(view => view.planeName === focused.planeName) ?? state.views[0])?.canvas.focus();
}

// Format `value` with as many decimals as the quantization `step` supports.
function formatValue(value, step) {
  if (!Number.isFinite(value)) return "no data";
  return value.toFixed(clampNumber(Math.ceil(-Math.log10(step)), 0, 100));
}

// Return the caption of `layer`: its name, and its value at the cursor.
function describeLayer(layer) {
  const point = convertToWorld(state.cursor), subtrahend = getSubtrahend(layer), {step} = layer.volume;
  const value = layer.volume.samplePoint(point);
  if (subtrahend) {
    const difference = value - subtrahend.volume.samplePoint(point);
    return [`${layer.name} \u2212 ${subtrahend.name}`, formatValue(difference, step)];
  }
  if (state.showsWeights && layer.weights) {
    const weight = layer.weights.samplePoint(point);
    return [layer.name, Number.isNaN(weight) ? "no data" : `weight ${Math.round(100 * Math.max(weight, 0))}%`];
  }
  return [layer.name, formatValue(value, step)];
}

function updateControls() {
  const point = convertToWorld(state.cursor), {step} = layers[0].volume;
  const values = {right: (-point[0]).toFixed(1), anterior: (-point[1]).toFixed(1), superior: point[2].toFixed(1),
                  slice: getSliceIndex() + 1};
  for (const [id, value] of Object.entries(values)) {
    if (!getElement(id).dataset.isEdited) getElement(id).value = value;
  }
  getElement("windowText").textContent = getDisplayWindow(layers[0]).map(end => formatValue(end, step)).join(" to ");
  const limit = Number(getDifferenceLimit().toPrecision(3));
  getElement("lowLimit").textContent = `\u2264 \u2212${limit}`;
  getElement("highLimit").textContent = `\u2265 +${limit}`;
  getElement("differenceControls").hidden = !getElement("subtrahend").value;
  getElement("weightLegend").hidden = !state.showsWeights || getElement("weightControls").hidden;
  getElement("wipeControls").hidden = !state.isWiping;
  getElement("layerControls").hidden = state.isWiping;
}

// Draw the current state. Sampling is repeated until it meets no brick that is still compressed.
async function renderPage() {
  for (const volume of volumes) volume.trimCache();
  let samples, descriptions;
  for (;;) {
    updateLayout();
    samples = state.views.map(view => view.sampleLayers());
    descriptions = captions.map(([, layer]) => describeLayer(layer));
    if (!volumes.some(volume => volume.missingBricks.size)) break;
    await Promise.all(volumes.map(volume => volume.loadMissingBricks()));
  }
  state.views.forEach((view, index) => view.drawImage(samples[index]));
  captions.forEach(([element], index) => {
    const [name, value] = descriptions[index];
    element.replaceChildren(createElement("b", {title: name}, name), createElement("output", {ariaLive: "off"}, value));
  });
  updateControls();
}

function requestRender() {
  if (isRenderPending) return;
  isRenderPending = true;
  getElement("views").ariaBusy = "true";
  requestAnimationFrame(() => renderPage().catch(showError).finally(() => {
    isRenderPending = false;
    getElement("views").ariaBusy = "false";
  }));
}

function showError(error) {
  getElement("views").textContent = `The volumes cannot be decoded (${error}). The file may be damaged.`;
  throw error;
}

// Set the RAS coordinate `axis` to `mm`. Those typed just before are kept unrounded, since each move snaps to a voxel.
function moveCursorToTypedPoint(axis, mm) {
  const point = typedPoint?.cursor === state.cursor ? typedPoint.point : convertToWorld(state.cursor);
  point[axis] = axis === 2 ? mm : -mm;
  moveCursorToPoint(point);
  typedPoint = {point, cursor: state.cursor};
}

function initializeText() {
  getElement("description").textContent = data.description;
  getElement("methodsText").textContent = data.methodsText;
  getElement("notices").append(...data.notices.map(notice => createElement("li", {}, notice)));
  getElement("faceNote").hidden = !data.isFaceOmitted;
  data.columns.forEach(([heading, title], index) => getElement("table").insertRow().append(
    createElement("th", {title, scope: "row"}, heading),
    ...data.rows.map(row => createElement(index ? "td" : "th", {}, row[index]))));
  getElement("csv").onclick = () => downloadText("comparison.csv", data.csv, "text/csv");
  getElement("copy").onclick = async () => {
    getSelection().selectAllChildren(getElement("methodsText"));
    try {
      await navigator.clipboard.writeText(data.methodsText);
      getElement("copyStatus").textContent = "Copied.";
    } catch {
      getElement("copyStatus").textContent = document.execCommand("copy") ? "Copied." : "Press Ctrl+C to copy.";
    }
  };
}

function initializeControls() {
  const lastResult = layers.findLast(layer => layer.role === "result");
  layers.forEach((layer, index) => {
    layer.checkbox = createElement("input", {type: "checkbox", defaultChecked: true});
    getElement("layerControls").append(createElement("label", {}, layer.checkbox, layer.name));
    getElement("leftLayer").append(new Option(layer.name, index));
    getElement("rightLayer").append(new Option(layer.name, index, layer === lastResult));
  });
  const subtrahends = ["reference", "result", "scan"].flatMap(role => layers.filter(layer => layer.role === role));
  getElement("subtrahend").append(...subtrahends.map(layer => new Option(layer.name, layers.indexOf(layer))));
  getElement("weightControls").hidden = !layers.some(layer => layer.weights);
  const {shape, step} = layers[0].volume;
  getElement("slice").max = getElement("sliceCount").textContent = shape[data.sliceAxis];
  getElement("precision").textContent = Number(step.toPrecision(3));
  for (const id of ["right", "anterior", "superior", "slice"]) {
    const input = getElement(id);
    input.oninput = () => { input.dataset.isEdited = "true"; };
    input.onchange = input.onblur = () => {
      if (input.dataset.isEdited && input.value) {
        if (id === "slice") moveCursorToSlice(getNumber(id) - 1);
        else moveCursorToTypedPoint(["right", "anterior", "superior"].indexOf(id), getNumber(id));
      }
      delete input.dataset.isEdited;
      requestRender();
    };
  }
  getElement("zoom").oninput = () => setZoom(getNumber("zoom"));
  getElement("resetButton").onclick = () => { resetState(); requestRender(); };
  getElement("controls").oninput = requestRender;
  document.addEventListener("keydown", handlePageKey);
}

initializeText();
if (layers.length) {
  initializeControls();
  resetState();
  new ResizeObserver(requestRender).observe(getElement("views"));
} else {
  getElement("views").hidden = getElement("controls").hidden = true;
}
