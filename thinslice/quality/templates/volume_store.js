// Random access to an embedded volume. comparison/volume_encoding.py describes the format.
const computeDotProduct = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const MAX_CACHED_BRICKS = 768;  // for each volume: 100 MB
const OMITTED_CODE = -(2 ** 31);  // outside the range of the encoder

function decodeBase64(text) {
  return Uint8Array.fromBase64?.(text) ?? Uint8Array.from(atob(text), character => character.charCodeAt(0));
}

async function inflateBytes(compressed) {
  const {readable, writable} = new DecompressionStream("deflate");
  const writer = writable.getWriter(), reader = readable.getReader(), chunks = [];
  writer.write(compressed).then(() => writer.close()).catch(() => {});  // the reader raises the same error
  for (let result = await reader.read(); !result.done; result = await reader.read()) chunks.push(result.value);
  if (chunks.length === 1) return chunks[0];
  const bytes = new Uint8Array(chunks.reduce((length, chunk) => length + chunk.length, 0));
  chunks.reduce((start, chunk) => { bytes.set(chunk, start); return start + chunk.length; }, 0);
  return bytes;
}

// Each pass over a brick is a small function of its own, which the engine optimizes after the first few bricks.
function unpackResiduals(planes, count) {
  const residuals = new Int32Array(count), length = planes.length;
  for (let index = 0; index < count && length; index++) {
    let zigzag = planes[index];
    for (let next = index + count, shift = 8; next < length; next += count, shift += 8) zigzag |= planes[next] << shift;
    residuals[index] = (zigzag >>> 1) ^ -(zigzag & 1);
  }
  return residuals;
}

// Replace `codes` by its cumulative sum along the axis of `size` elements that lie `stride` apart.
function accumulateAxis(codes, size, stride) {
  const span = stride * size, length = codes.length;
  for (let start = 0; start < length; start += span) {
    for (let index = start + stride, end = start + span; index < end; index++) {
      codes[index] = codes[index] + codes[index - stride] | 0;
    }
  }
}

function markOmittedVoxels(codes, mask) {
  for (let byte = 0; byte < mask.length; byte++) {
    for (let bits = mask[byte], index = 8 * byte; bits; bits >>= 1, index++) if (bits & 1) codes[index] = OMITTED_CODE;
  }
}

function decodeBrick(bytes, shape, differenceAxes) {
  const count = shape[0] * shape[1] * shape[2], maskLength = Math.ceil(count / 8);
  const codes = unpackResiduals(bytes.subarray(maskLength), count), strides = [shape[1] * shape[2], shape[2], 1];
  if (bytes.length > maskLength) for (const axis of differenceAxes) accumulateAxis(codes, shape[axis], strides[axis]);
  markOmittedVoxels(codes, bytes.subarray(0, maskLength));
  return codes;
}

class VolumeStore {
  constructor(encoded) {
    Object.assign(this, encoded);
    this.brickCounts = this.shape.map(size => Math.ceil(size / data.brickSize));
    this.cache = Array(this.bricks.length).fill(null);
    this.missingBricks = new Set();
  }

  // Return the continuous voxel index of `point` (LPS, mm).
  convertToIndex(point) {
    const offset = point.map((mm, axis) => mm - this.origin[axis]);
    return this.worldToIndex.map(row => computeDotProduct(row, offset));
  }

  // Return the nearest voxels to `corner + x * across + y * down` (LPS, mm), by rows. An omitted voxel is NaN, and a
  // point outside the volume is -Infinity. The samples are valid only if `missingBricks` is empty afterwards.
  samplePlane(corner, across, down, width, height) {
    const samples = new Float32Array(width * height).fill(-Infinity);
    const [k0, j0, i0] = this.convertToIndex(corner).map(index => index + 0.5);
    const [[kx, jx, ix], [ky, jy, iy]] = [across, down].map(
      vector => this.worldToIndex.map(row => computeDotProduct(row, vector)));
    const [sliceCount, rowCount, columnCount] = this.shape, [, brickRows, brickColumns] = this.brickCounts;
    const size = data.brickSize, shift = Math.log2(size), mask = size - 1, {cache, missingBricks, offset, step} = this;
    let lastMissing = -1;
    for (let y = 0; y < height; y++) {
      for (let x = 0; x < width; x++) {
        const k = k0 + ky * y + kx * x, j = j0 + jy * y + jx * x, i = i0 + iy * y + ix * x;
        if (k < 0 || j < 0 || i < 0 || k >= sliceCount || j >= rowCount || i >= columnCount) continue;
        const brickIndex = ((k >> shift) * brickRows + (j >> shift)) * brickColumns + (i >> shift);
        const brick = cache[brickIndex];
        if (brick) {
          const code = brick.codes[((k & mask) * brick.rows + (j & mask)) * brick.columns + (i & mask)];
          samples[y * width + x] = code === OMITTED_CODE ? NaN : offset + step * code;
        } else if (brickIndex !== lastMissing) {
          missingBricks.add(lastMissing = brickIndex);
        }
      }
    }
    return samples;
  }

  samplePoint(point) {
    return this.samplePlane(point, [0, 0, 0], [0, 0, 0], 1, 1)[0];
  }

  async loadMissingBricks() {
    const indices = [...this.missingBricks];
    this.missingBricks.clear();
    await Promise.all(indices.map(index => this.loadBrick(index)));
  }

  async loadBrick(brickIndex) {
    const [, brickRows, brickColumns] = this.brickCounts, size = data.brickSize;
    const position = [brickIndex / (brickRows * brickColumns), brickIndex / brickColumns % brickRows,
                      brickIndex % brickColumns].map(Math.floor);
    const shape = position.map((index, axis) => Math.min(size, this.shape[axis] - index * size));
    const bytes = await inflateBytes(decodeBase64(this.bricks[brickIndex]));
    this.cache[brickIndex] = {codes: decodeBrick(bytes, shape, this.differenceAxes), rows: shape[1], columns: shape[2]};
  }

  trimCache() {
    if (this.cache.filter(Boolean).length > MAX_CACHED_BRICKS) this.cache.fill(null);
  }
}
