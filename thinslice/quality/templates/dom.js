// The page's data, and DOM utilities that both pages use. Strings from the data are inserted only as text.
"use strict";
const getElement = id => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
getElement("data").remove();

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function downloadText(filename, text, type) {
  const href = URL.createObjectURL(new Blob([text], {type}));
  createElement("a", {href, download: filename}).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// Return four spans with the anatomical directions `letters` at the left, top, right and bottom of their parent.
function createOrientationLabels(letters) {
  const positions = [[0, 50], [50, 0], [100, 50], [50, 100]];
  return positions.map(([x, y], index) => createElement("span", {
    className: "orientation",
    style: `position: absolute; left: ${x}%; top: ${y}%; translate: -${x}% -${y}%; padding: 0 3px;
            color: gold; text-shadow: 0 0 2px #000, 0 0 2px #000; pointer-events: none`,
  }, letters[index]));
}
