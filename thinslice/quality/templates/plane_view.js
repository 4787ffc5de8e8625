// One canvas that shows a plane through the cursor. A position is a continuous index into `data.grid`, whose axes point
// superior, posterior and left.
const PLANES = {
  axial: {normal: 0, across: 2, down: 1, downSign: 1},
  coronal: {normal: 1, across: 2, down: 0, downSign: -1},
  sagittal: {normal: 2, across: 1, down: 0, downSign: -1},
};
const CROSSHAIR_GAP_PIXELS = 9;  // keeps a small lesion at the cursor visible
const packColor = (red, green, blue) => 255 << 24 | blue << 16 | green << 8 | red;
const clampNumber = (value, low, high) => Math.min(Math.max(value, low), high);
const getSpacing = axis => Math.hypot(...data.grid.axisVectors[axis]);

function convertToWorld(position) {
  const {origin, axisVectors} = data.grid;
  return origin.map((mm, axis) => mm + computeDotProduct(position, axisVectors.map(vector => vector[axis])));
}

// Blue for -1, black for 0 and orange for 1.
function getDivergingColor(fraction) {
  const magnitude = Math.min(Math.abs(fraction), 1);
  return fraction < 0 ? packColor(70 * magnitude, 170 * magnitude, 255 * magnitude)
                      : packColor(255 * magnitude, 150 * magnitude, 0);
}

// Orange for weight 0 and blue for weight 1, at the brightness `gray`.
function getWeightColor(gray, weight) {
  return packColor(gray * (1 - 0.75 * weight), gray * (0.5 + 0.25 * weight), gray * weight);
}

class PlaneView {
  // `layers` holds one layer, or the left and the right one of a wipe.
  constructor(planeName, layers) {
    Object.assign(this, PLANES[planeName], {planeName, layers});
    this.canvas = createElement("canvas", {tabIndex: 0, role: "application"});
    this.canvas.ariaLabel = `${layers.map(layer => layer.name).join(" and ")}, ${planeName}`;
    Object.assign(this.canvas.dataset, {plane: planeName, layer: layers[0].name});
    const labels = createOrientationLabels(data.orientationLabels[planeName]);
    this.element = createElement("div", {className: "view"}, this.canvas, ...labels);
  }

  get size() {
    return [Math.max(this.canvas.clientWidth, 1), Math.max(this.canvas.clientHeight, 1)];
  }

  // The change of position for one pixel to the right and one pixel down.
  get pixelSteps() {
    const [low, high] = data.foregroundBounds, [width, height] = this.size;
    const getExtentMm = axis => (high[axis] - low[axis]) * getSpacing(axis);
    const pixelMm = Math.max(getExtentMm(this.across) / width, getExtentMm(this.down) / height) / state.zoom;
    return [pixelMm / getSpacing(this.across), this.downSign * pixelMm / getSpacing(this.down)];
  }

  get center() {
    return state.centers[this.planeName];
  }

  convertToPosition(x, y) {
    const position = [...state.cursor], [width, height] = this.size, [stepX, stepY] = this.pixelSteps;
    position[this.across] = this.center[this.across] + (x - width / 2) * stepX;
    position[this.down] = this.center[this.down] + (y - height / 2) * stepY;
    return position;
  }

  convertToPixel(position) {
    const [width, height] = this.size, [stepX, stepY] = this.pixelSteps;
    return [width / 2 + (position[this.across] - this.center[this.across]) / stepX,
            height / 2 + (position[this.down] - this.center[this.down]) / stepY];
  }

  // Move the image by `x` and `y` pixels. The center stays within the foreground's bounds, or reaches the cursor.
  panImage(x, y) {
    const [low, high] = data.foregroundBounds, [stepX, stepY] = this.pixelSteps;
    for (const [axis, distance] of [[this.across, x * stepX], [this.down, y * stepY]]) {
      const limits = [Math.min(low[axis], state.cursor[axis]), Math.max(high[axis], state.cursor[axis])];
      this.center[axis] = clampNumber(this.center[axis] - distance, ...limits);
    }
  }

  // Center the view on the cursor along each axis on which the cursor is out of sight.
  revealCursor() {
    const pixel = this.convertToPixel(state.cursor), size = this.size;
    [this.across, this.down].forEach((axis, index) => {
      if (pixel[index] < 0 || pixel[index] > size[index]) this.center[axis] = state.cursor[axis];
    });
  }

  sampleVolume(volume) {
    const [stepX, stepY] = this.pixelSteps, {axisVectors} = data.grid;
    return volume.samplePlane(
      convertToWorld(this.convertToPosition(0.5, 0.5)), axisVectors[this.across].map(mm => mm * stepX),
      axisVectors[this.down].map(mm => mm * stepY), ...this.size);
  }

  // Return the samples that `drawImage` needs, for each layer.
  sampleLayers() {
    return this.layers.map(layer => ({
      layer,
      values: this.sampleVolume(layer.volume),
      subtrahend: getSubtrahend(layer) && this.sampleVolume(getSubtrahend(layer).volume),
      weights: state.showsWeights && layer.weights && this.sampleVolume(layer.weights),
    }));
  }

  drawImage(samples) {
    const [width, height] = this.size, image = new ImageData(width, height);
    const edge = samples.length > 1 ? Math.round(state.wipe * width) : width;
    samples.forEach((sample, index) => paintColumns(image, sample, ...(index ? [edge, width] : [0, edge])));
    Object.assign(this.canvas, {width, height});
    const context = this.canvas.getContext("2d");
    context.putImageData(image, 0, 0);
    if (state.showsCrosshair) {
      const [x, y] = this.convertToPixel(state.cursor).map(Math.floor), gap = CROSSHAIR_GAP_PIXELS;
      context.fillStyle = "#3f6a";
      context.fillRect(x - gap, y, -width, 1);
      context.fillRect(x + gap + 1, y, width, 1);
      context.fillRect(x, y - gap, 1, -height);
      context.fillRect(x, y + gap + 1, 1, height);
    }
    context.fillStyle = "gold";
    if (samples.length > 1) context.fillRect(edge - 1, 0, 2, height);
  }
}

// Paint the columns from `start` to `stop` of `image`. Omitted voxels are hatched.
function paintColumns(image, {layer, values, subtrahend, weights}, start, stop) {
  const pixels = new Int32Array(image.data.buffer), {width, height} = image;
  const [black, white] = getDisplayWindow(layer), gain = 255 / (white - black), limit = getDifferenceLimit();
  for (let y = 0; y < height; y++) {
    for (let x = start, index = y * width + start; x < stop; x++, index++) {
      const value = subtrahend ? values[index] - subtrahend[index] : values[index];
      if (values[index] === -Infinity || value === Infinity) {
        pixels[index] = packColor(0, 0, 0);
      } else if (Number.isNaN(value)) {
        pixels[index] = (x + y) % 8 ? packColor(12, 16, 24) : packColor(44, 54, 76);
      } else if (subtrahend) {
        pixels[index] = getDivergingColor(value / limit);
      } else {
        const gray = clampNumber((value - black) * gain + 0.5, 0, 255);
        pixels[index] = weights ? getWeightColor(gray, weights[index] > 0 ? weights[index] : 0)
                                : packColor(gray, gray, gray);
      }
    }
  }
}
