// The state that all views share. The getters read form controls.
const layers = data.layers.map(layer => ({
  ...layer, volume: new VolumeStore(layer.volume), weights: layer.weights && new VolumeStore(layer.weights),
}));
const getNumber = id => Number(getElement(id).value);
const state = {
  cursor: [0, 0, 0],  // a voxel of `data.grid`
  centers: {},  // the position at the middle of the views, by plane
  views: [],
  zoom: 1,
  get wipe() { return getNumber("wipe") / 100; },
  get isWiping() { return getElement("mode").value === "wipe"; },
  get showsCrosshair() { return getElement("crosshair").checked; },
  get showsWeights() { return getElement("weights").checked; },
};

// Return the layer that is subtracted from `layer`, if any. Additional stacks have their own intensity scales.
function getSubtrahend(layer) {
  const subtrahend = layers[getElement("subtrahend").value];
  return subtrahend !== layer && layer.role !== "stack" ? subtrahend : undefined;
}

// Return the intensities of black and white. The controls are in units of the layer's default window.
function getDisplayWindow({window: [black, white]}) {
  const level = getNumber("level"), width = 2 ** getNumber("width");
  return [level - width / 2, level + width / 2].map(fraction => black + fraction * (white - black));
}

function getDifferenceLimit() {
  const [black, white] = layers[0].window;
  return Math.abs(white - black) * 2 ** getNumber("differenceLimit");
}

function moveCursor(position) {
  state.cursor = position.map((index, axis) => clampNumber(Math.round(index), 0, data.grid.shape[axis] - 1));
  for (const view of state.views) view.revealCursor();
}

function moveCursorAlong(axis, distance) {
  moveCursor(state.cursor.with(axis, state.cursor[axis] + distance));
}

// Move the cursor to the voxel nearest to `point` (LPS, mm). The grid's axes are orthogonal.
function moveCursorToPoint(point) {
  const {origin, axisVectors} = data.grid, offset = point.map((mm, axis) => mm - origin[axis]);
  moveCursor(axisVectors.map(vector => computeDotProduct(vector, offset) / computeDotProduct(vector, vector)));
}

// Return the continuous index of the cursor among the acquired slices.
function getSlicePosition() {
  return layers[0].volume.convertToIndex(convertToWorld(state.cursor))[data.sliceAxis];
}

function getSliceIndex() {
  return clampNumber(Math.round(getSlicePosition()), 0, layers[0].volume.shape[data.sliceAxis] - 1);
}

// Move the cursor along the slice normal to the center of the acquired slice `index`.
function moveCursorToSlice(index) {
  const {shape, worldToIndex} = layers[0].volume, normal = worldToIndex[data.sliceAxis];
  const sliceCount = clampNumber(index, 0, shape[data.sliceAxis] - 1) - getSlicePosition();
  const factor = sliceCount / computeDotProduct(normal, normal);
  moveCursorToPoint(convertToWorld(state.cursor).map((mm, axis) => mm + factor * normal[axis]));
}

// Set the zoom to 2 ** `exponent`. The point under `pixel` in `anchorView` stays fixed; elsewhere the cursor does.
function setZoom(exponent, anchorView, pixel) {
  const views = Object.keys(PLANES).map(name => state.views.find(view => view.planeName === name)).filter(Boolean);
  const anchors = views.map(view => view.planeName === anchorView?.planeName
    ? anchorView.convertToPosition(...pixel) : state.cursor);
  const pixels = views.map((view, index) => view.convertToPixel(anchors[index]));
  getElement("zoom").value = exponent;
  state.zoom = 2 ** getNumber("zoom");
  views.forEach((view, index) => {
    const [x, y] = view.convertToPixel(anchors[index]);
    view.panImage(pixels[index][0] - x, pixels[index][1] - y);
  });
}

function resetState() {
  getElement("controls").reset();
  const [low, high] = data.foregroundBounds, center = low.map((index, axis) => (index + high[axis]) / 2);
  for (const name of Object.keys(PLANES)) state.centers[name] = [...center];
  state.zoom = 1;
  moveCursor(center.with(0, low[0] + 0.6 * (high[0] - low[0])));
}
