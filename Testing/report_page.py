"""Drives a comparison report in a browser, and reads what it displays."""

import base64
import io
import json
import re
import zlib
from itertools import product

import numpy as np
from PIL import Image

from thinslice.comparison.volume_encoding import BRICK_SIZE


def read_page_data(path):
    return json.loads(re.search('type="application/json">(.*?)</script>', path.read_text("utf-8"))[1])


def decode_volume(encoded):
    """Decode an embedded volume without the page's script. Omitted voxels hold their stored value; see the mask."""
    voxels = np.zeros(encoded["shape"])
    omitted = np.zeros(encoded["shape"], bool)
    corners = product(*(range(0, size, BRICK_SIZE) for size in voxels.shape))
    for corner, text in zip(corners, encoded["bricks"], strict=True):
        brick = tuple(slice(start, start + BRICK_SIZE) for start in corner)
        shape, count = voxels[brick].shape, voxels[brick].size
        mask, planes = np.split(np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8), [-(-count // 8)])
        omitted[brick] = np.unpackbits(mask, count=count, bitorder="little").reshape(shape)
        planes = planes.reshape(-1, count)
        zigzag = 256 ** np.arange(len(planes), dtype=np.int64) @ planes
        codes = ((zigzag >> 1) ^ -(zigzag & 1)).reshape(shape)
        for axis in encoded["differenceAxes"]:
            codes = codes.cumsum(axis)
        voxels[brick] = encoded["offset"] + encoded["step"] * codes.astype(np.int32)
    return voxels, omitted


def sample_nearest(volume, point):
    return float(volume.voxels[tuple(np.rint(volume.grid.world_to_index(point)).astype(int))])


class ReportPage:
    """A report that is open in the Playwright `page`. Points are in LPS and mm."""

    def __init__(self, page, path):
        self.page = page
        page.goto(path.as_uri())
        self.wait_until_rendered()

    def wait_until_rendered(self):
        self.page.wait_for_function("() => document.getElementById('views').ariaBusy === 'false'")

    def get_canvas(self, layer, plane):
        self.wait_until_rendered()
        return self.page.locator(f'canvas[data-layer="{layer}"][data-plane={plane}]')

    def read_pixels(self, layer, plane):
        """Return the RGB pixels of a view."""
        uri = self.get_canvas(layer, plane).evaluate("canvas => canvas.toDataURL()")
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))).convert("RGB")).astype(int)

    def read_captions(self):
        """Return the displayed value at the cursor, by caption."""
        self.wait_until_rendered()
        script = "spans => spans.map(span => [...span.children].map(child => child.textContent))"
        return dict(self.page.locator("figcaption span").evaluate_all(script))

    def read_cursor(self):
        self.wait_until_rendered()
        ras = self.page.locator("#right, #anterior, #superior").evaluate_all(
            "inputs => inputs.map(each => +each.value)"
        )
        return np.array(ras) * [-1, -1, 1]

    def type_number(self, name, value):
        self.page.fill(f"#{name}", f"{value:g}")
        self.page.keyboard.press("Enter")
        self.wait_until_rendered()

    def move_cursor(self, point):
        for name, mm in zip(("right", "anterior", "superior"), point * np.array([-1, -1, 1]), strict=True):
            self.type_number(name, mm)

    def move_pointer(self, layer, plane, x, y):
        box = self.get_canvas(layer, plane).bounding_box()
        self.page.mouse.move(box["x"] + x, box["y"] + y)
