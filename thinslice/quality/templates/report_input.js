// Pointer, wheel and keyboard input of the views.
const WIPE_HANDLE_PIXELS = 8;
const KEY_PAN_PIXELS = 20;
const ZOOM_STEP = 0.25;  // in octaves
const ARROW_DIRECTIONS = {ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1]};

function getPointerPixel(view, event) {
  const {left, top} = view.canvas.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}

function isOnWipeLine(view, [x]) {
  return state.isWiping && Math.abs(x - state.wipe * view.size[0]) <= WIPE_HANDLE_PIXELS;
}

// Return the function that handles each pointer position of the drag that `event` starts.
function createDragHandler(view, event) {
  let previous = getPointerPixel(view, event);
  if (event.shiftKey || event.button !== 0) {
    return pixel => {
      view.panImage(pixel[0] - previous[0], pixel[1] - previous[1]);
      previous = pixel;
    };
  }
  if (isOnWipeLine(view, previous)) return ([x]) => { getElement("wipe").value = 100 * x / view.size[0]; };
  return pixel => {
    const center = [...view.center];
    moveCursor(view.convertToPosition(...pixel.map((value, index) => clampNumber(value, 0, view.size[index]))));
    state.centers[view.planeName] = center;  // the image must not move under the pointer
  };
}

function attachViewInput(view) {
  const {canvas} = view;
  let handleDrag = null;
  canvas.onpointerdown = event => {
    canvas.setPointerCapture(event.pointerId);
    handleDrag = createDragHandler(view, event);
    canvas.onpointermove(event);
  };
  canvas.onpointermove = event => {
    const pixel = getPointerPixel(view, event);
    canvas.style.cursor = isOnWipeLine(view, pixel) ? "ew-resize" : "";
    if (!handleDrag) return;
    handleDrag(pixel);
    requestRender();
  };
  canvas.onlostpointercapture = () => { handleDrag = null; };
  canvas.oncontextmenu = event => event.preventDefault();
  canvas.addEventListener("wheel", event => {
    event.preventDefault();
    const direction = -Math.sign(event.deltaY);
    if (event.ctrlKey || event.metaKey) {
      setZoom(getNumber("zoom") + ZOOM_STEP * direction, view, getPointerPixel(view, event));
    } else {
      moveCursorAlong(view.normal, direction);
    }
    requestRender();
  }, {passive: false});
  canvas.onkeydown = event => {
    if (event.altKey || !handleViewKey(view, event)) return;
    event.preventDefault();
    requestRender();
  };
}

// Apply the keys that depend on the plane of `view`. Return whether `key` is one of them.
function handleViewKey(view, {key, shiftKey}) {
  if (key in ARROW_DIRECTIONS) {
    const [x, y] = ARROW_DIRECTIONS[key];
    if (shiftKey) view.panImage(KEY_PAN_PIXELS * x, KEY_PAN_PIXELS * y);
    else if (x) moveCursorAlong(view.across, x);
    else moveCursorAlong(view.down, y * view.downSign);
  } else if (key === "PageUp" || key === "PageDown") {
    moveCursorAlong(view.normal, key === "PageUp" ? 1 : -1);
  } else {
    return false;
  }
  return true;
}

function selectNextOption(id) {
  const select = getElement(id);
  select.selectedIndex = (select.selectedIndex + 1) % select.length;
}

const PAGE_KEY_ACTIONS = {
  ",": () => moveCursorToSlice(getSliceIndex() - 1),
  ".": () => moveCursorToSlice(getSliceIndex() + 1),
  "+": () => setZoom(getNumber("zoom") + ZOOM_STEP),
  "=": () => setZoom(getNumber("zoom") + ZOOM_STEP),
  "-": () => setZoom(getNumber("zoom") - ZOOM_STEP),
  c: () => getElement("crosshair").click(),
  d: () => selectNextOption("subtrahend"),
  p: () => selectNextOption("planes"),
  w: () => selectNextOption("mode"),
  r: () => resetState(),
};

function handlePageKey(event) {
  const action = PAGE_KEY_ACTIONS[event.key.toLowerCase()];
  if (!action || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("[type=number], select")) return;
  event.preventDefault();
  action();
  requestRender();
}
