"""Triton kernels for a network: its 3×3 convolutions, and the passes between the image and the network's layout."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["row_tiles", "column_tiles"])
def convolve_3x3(
    x: tl.tensor_descriptor,  # (B, H, W, INPUTS), in blocks of (1, ROWS, COLUMNS, BLOCK_K)
    weight: tl.tensor_descriptor,  # (OUTPUTS, 9·INPUTS), tap-major, in blocks of (BLOCK_N, BLOCK_K)
    bias: tl.tensor,  # (OUTPUTS,), or None
    addends: tl.tuple,  # descriptors like `out`
    out: tl.tensor_descriptor,  # (B, H, W, OUTPUTS), in blocks of (1, ROWS, COLUMNS, BLOCK_N)
    row_tiles: tl.tensor, column_tiles: tl.tensor,
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, RELU: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:  # fmt: skip
    """out = relu(conv2d(x, weight, bias, padding=1)) + Σ addends, as an implicit matrix product in float32.

    A descriptor reads zeros outside its tensor, which is the padding, and drops writes there.
    """
    chunks: tl.constexpr = INPUTS // BLOCK_K
    panels: tl.constexpr = (OUTPUTS + BLOCK_N - 1) // BLOCK_N
    tile = tl.program_id(0)
    first_output = tile % panels * BLOCK_N
    left = tile // panels % column_tiles * COLUMNS
    top = tile // panels // column_tiles % row_tiles * ROWS
    image = tile // panels // column_tiles // row_tiles
    total = tl.zeros((ROWS * COLUMNS, BLOCK_N), tl.float32)
    for k in range(9 * chunks):
        tap = k // chunks
        pixels = x.load([image, top + tap // 3 - 1, left + tap % 3 - 1, k % chunks * BLOCK_K])
        taps = weight.load([first_output, k * BLOCK_K])
        total = tl.dot(pixels.reshape(ROWS * COLUMNS, BLOCK_K), taps.T, total)
    if bias is not None:
        channels = first_output + tl.arange(0, BLOCK_N)
        total += tl.load(bias + channels, channels < OUTPUTS, 0.0)[None, :]
    if RELU:
        total = tl.maximum(total, 0.0)
    for i in tl.static_range(len(addends)):
        total += addends[i].load([image, top, left, first_output]).reshape(ROWS * COLUMNS, BLOCK_N)
    out.store([image, top, left, first_output], total.to(out.dtype).reshape(1, ROWS, COLUMNS, BLOCK_N))


@triton.jit(do_not_specialize=["height", "width"])
def average_blocks(
    x: tl.tensor,  # (planes, H, W)
    means: tl.tensor,  # (planes, ⌈H/SIDE⌉, ⌈W/SIDE⌉)
    height: tl.tensor, width: tl.tensor, SIDE: tl.constexpr, BLOCKS: tl.constexpr,
) -> None:  # fmt: skip
    """means = avg_pool2d(x, SIDE, ceil_mode=True). A program reduces BLOCKS blocks of one row of blocks."""
    block_rows, block_columns = tl.cdiv(height, SIDE), tl.cdiv(width, SIDE)
    groups = tl.cdiv(block_columns, BLOCKS)
    row, first_block = tl.program_id(0) // groups, tl.program_id(0) % groups * BLOCKS
    top = row % block_rows * SIDE
    ys, xs = top + tl.arange(0, SIDE)[:, None], first_block * SIDE + tl.arange(0, BLOCKS * SIDE)[None, :]
    x += (row // block_rows).to(tl.int64) * height * width
    column_sums = tl.sum(tl.load(x + ys * width + xs, (ys < height) & (xs < width), 0.0), 0)
    blocks = first_block + tl.arange(0, BLOCKS)
    counts = tl.minimum(height - top, SIDE) * tl.maximum(tl.minimum(width - blocks * SIDE, SIDE), 1)
    block_means = tl.sum(column_sums.reshape(BLOCKS, SIDE), 1) / counts
    tl.store(means + row.to(tl.int64) * block_columns + blocks, block_means, blocks < block_columns)


@triton.jit
def _locate_blocks(block_rows: tl.tensor, block_columns: tl.tensor, BLOCKS: tl.constexpr) -> tl.tuple:
    """This program's image, row of 2×2 blocks and first block; and that block's index in the batch."""
    groups = tl.cdiv(block_columns, BLOCKS)
    row, first_block = tl.program_id(0) // groups, tl.program_id(0) % groups * BLOCKS
    return row // block_rows, row % block_rows, first_block, row.to(tl.int64) * block_columns + first_block


@triton.jit
def _locate_samples(index: tl.tensor, count: tl.tensor, SIDE: tl.constexpr) -> tl.tuple:
    """The two of `count` block means between which pixel `index` lies, and the weight of the second."""
    position = tl.maximum((index + 0.5) / SIDE - 0.5, 0.0)
    first = position.to(tl.int32)
    return first, tl.minimum(first + 1, count - 1), position - first


@triton.jit(do_not_specialize=["height", "width", "block_rows", "block_columns"])
def pack_features(
    x: tl.tensor,  # (B, CHANNELS, H, W)
    correction: tl.tensor,  # like x
    means: tl.tensor,  # (B, CHANNELS, ⌈H/SIDE⌉, ⌈W/SIDE⌉)
    conditioning: tl.tensor,  # (B, 8)
    state: tl.tensor,  # (B, block_rows, block_columns, S), where S = 8·CHANNELS + 8
    features: tl.tensor,  # (B, block_rows, block_columns, 2S)
    height: tl.tensor, width: tl.tensor, block_rows: tl.tensor, block_columns: tl.tensor,
    CHANNELS: tl.constexpr, SIDE: tl.constexpr, BLOCKS: tl.constexpr,
) -> None:  # fmt: skip
    """features = [unshuffle(x − bilinear(means)), unshuffle(correction), conditioning, state], with repeated edges.

    The first half is built as 2·CHANNELS + 2 planes of 2 × 2·BLOCKS pixels, of which the last two are the conditioning.
    """
    planes: tl.constexpr = 2 * CHANNELS + 2
    half: tl.constexpr = 4 * planes
    image, block_row, first_block, first_index = _locate_blocks(block_rows, block_columns, BLOCKS)
    plane = tl.arange(0, planes)[:, None, None]
    dy, columns = tl.arange(0, 2)[None, :, None], 2 * first_block + tl.arange(0, 2 * BLOCKS)[None, None, :]
    ys, xs = tl.minimum(2 * block_row + dy, height - 1), tl.minimum(columns, width - 1)
    channel = (image * CHANNELS + plane % CHANNELS).to(tl.int64)
    is_image = plane < CHANNELS
    sources = tl.where(is_image, x, correction) + channel * height * width
    values = tl.load(sources + (ys * width + xs), plane < 2 * CHANNELS, 0.0)

    # Both rows of a block lie between the same two rows of means.
    mean_rows, mean_columns = tl.cdiv(height, SIDE), tl.cdiv(width, SIDE)
    above, below, _ = _locate_samples(tl.minimum(2 * block_row, height - 1), mean_rows, SIDE)
    _, _, down = _locate_samples(ys, mean_rows, SIDE)
    left, right, across = _locate_samples(xs, mean_columns, SIDE)
    upper = means + (channel * mean_rows + above) * mean_columns
    lower = means + (channel * mean_rows + below) * mean_columns
    upper_mean = tl.load(upper + left, is_image, 0.0) * (1 - across) + tl.load(upper + right, is_image, 0.0) * across
    lower_mean = tl.load(lower + left, is_image, 0.0) * (1 - across) + tl.load(lower + right, is_image, 0.0) * across
    values -= upper_mean * (1 - down) + lower_mean * down

    pixel_blocks = values.to(features.dtype.element_ty).reshape(planes, 2, BLOCKS, 2)
    packed = pixel_blocks.permute(2, 0, 1, 3).reshape(BLOCKS, half)
    blocks, slots = tl.arange(0, BLOCKS)[:, None], tl.arange(0, half)[None, :]
    is_constant, inside = slots >= 8 * CHANNELS, first_block + blocks < block_columns
    constants = tl.load(conditioning + image * 8 + slots - 8 * CHANNELS, is_constant, 0.0)
    targets = features + first_index * (2 * half) + (blocks * (2 * half) + slots)
    tl.store(targets, tl.where(is_constant, constants.to(packed.dtype), packed), inside)
    tl.store(targets + half, tl.load(state + first_index * half + (blocks * half + slots), inside), inside)


@triton.jit(do_not_specialize=["height", "width", "block_rows", "block_columns"])
def add_change(
    x: tl.tensor,  # (B, CHANNELS, H, W)
    output: tl.tensor,  # (B, block_rows, block_columns, 8·CHANNELS + 8)
    result: tl.tensor,  # like x
    height: tl.tensor, width: tl.tensor, block_rows: tl.tensor, block_columns: tl.tensor,
    CHANNELS: tl.constexpr, BLOCKS: tl.constexpr,
) -> None:  # fmt: skip
    """result = x + pixel_shuffle(the first 4·CHANNELS channels of `output`), cropped to H × W."""
    planes: tl.constexpr = 4 if CHANNELS == 3 else 1
    pitch: tl.constexpr = 8 * CHANNELS + 8
    image, block_row, first_block, first_index = _locate_blocks(block_rows, block_columns, BLOCKS)
    blocks, slots = tl.arange(0, BLOCKS)[:, None], tl.arange(0, 4 * planes)[None, :]
    packed = tl.load(output + first_index * pitch + (blocks * pitch + slots), first_block + blocks < block_columns, 0.0)
    change = packed.reshape(BLOCKS, planes, 2, 2).permute(1, 2, 0, 3).reshape(planes, 2, 2 * BLOCKS)
    plane = tl.arange(0, planes)[:, None, None]
    ys, xs = 2 * block_row + tl.arange(0, 2)[None, :, None], 2 * first_block + tl.arange(0, 2 * BLOCKS)[None, None, :]
    offsets = (image * CHANNELS + plane).to(tl.int64) * height * width + (ys * width + xs)
    inside = (plane < CHANNELS) & (ys < height) & (xs < width)
    tl.store(result + offsets, tl.load(x + offsets, inside) + change.to(tl.float32), inside)
