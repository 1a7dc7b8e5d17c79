"""Kernels whose counters are compared with Nsight Compute's."""

import random

import numpy as np
from numba import cuda, float32

import course


@cuda.jit
def strided_copy(a, out, offset, stride):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = a[offset + i * stride]


@cuda.jit
def gather(a, index, out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = a[index[i]]


@cuda.jit
def scatter(a, index, out):
    i = cuda.grid(1)
    if i < a.size:
        out[index[i]] = a[i]


@cuda.jit
def transpose(a, out):
    col, row = cuda.grid(2)
    if row < a.shape[0] and col < a.shape[1]:
        out[col, row] = a[row, col]


@cuda.jit
def volume_copy(a, out):
    x, y, z = cuda.grid(3)
    if z < a.shape[0] and y < a.shape[1] and x < a.shape[2]:
        out[z, y, x] = a[z, y, x]


@cuda.jit
def row_sums(a, out):
    row = cuda.grid(1)
    if row < out.size:
        total = float32(0)
        for col in range(a.shape[1]):
            total += a[row, col]
        out[row] = total


@cuda.jit
def uneven_loop(a, lengths, out):
    i = cuda.grid(1)
    total, k = float32(0), 0
    while k < lengths[i] and total < 1000:
        total += a[i + 32 * k]
        k += 1
    out[i] = total


@cuda.jit
def two_paths(a, out):
    i = cuda.grid(1)
    if i % 3 == 0:
        out[0, i] = a[2 * i]
        out[1, i] = a[2 * i + 1]
    out[2, i] = a[i]


@cuda.jit
def grid_stride(a, out):
    for i in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        out[i] = a[i] + a[0]


@cuda.jit
def shared_stride(a, out, stride):
    board = cuda.shared.array(64 * 33, float32)
    t = cuda.threadIdx.x
    board[t * stride] = a[t]
    cuda.syncthreads()
    out[t] = board[(63 - t) * stride]


@cuda.jit
def tree_sum(a, out):
    slots = cuda.shared.array(128, float32)
    t = cuda.threadIdx.x
    slots[t] = a[cuda.grid(1)]
    step = 1
    while step < cuda.blockDim.x:
        cuda.syncthreads()
        if 2 * step * t < cuda.blockDim.x:
            slots[2 * step * t] += slots[2 * step * t + step]
        step *= 2
    if t == 0:
        out[cuda.blockIdx.x] = slots[0]


def tiled_transpose(width):
    @cuda.jit
    def kernel(a, out):
        tile = cuda.shared.array((32, width), float32)
        x, y = cuda.threadIdx.x, cuda.threadIdx.y
        for k in range(y, 32, 8):
            tile[k, x] = a[32 * cuda.blockIdx.y + k, 32 * cuda.blockIdx.x + x]
        cuda.syncthreads()
        for k in range(y, 32, 8):
            out[32 * cuda.blockIdx.x + k, 32 * cuda.blockIdx.y + x] = tile[x, k]

    return kernel


@cuda.jit
def tiled_matmul(a, b, out):
    left = cuda.shared.array((16, 16), float32)
    right = cuda.shared.array((16, 16), float32)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    col, row = cuda.grid(2)
    total = float32(0)
    for start in range(0, a.shape[1], 16):
        left[y, x] = a[row, start + x]
        right[y, x] = b[start + y, col]
        cuda.syncthreads()
        for k in range(16):
            total += left[y, k] * right[k, x]
        cuda.syncthreads()
    out[row, col] = total


# One warp takes each row of `index`, in global and then in shared memory. A negative index idles its lane.
PATTERNED = """
__global__ void patterned(const ELEMENT *a, const int *index, ELEMENT *out) {
    __shared__ ELEMENT board[256], copy[256];
    int t = threadIdx.x, i = index[t];
    for (int k = t; k < 256; k += 32) board[k] = a[256];
    __syncthreads();
    if (i >= 0) {
        out[i] = a[i];
        copy[i] = board[i];
    }
    __syncthreads();
    out[256 + t] = copy[index[32]];
}
"""
LANE = np.arange(32)
PATTERNS = {
    "in order": LANE,
    "broadcast": LANE * 0,
    "every other": LANE * 2,
    "every eighth": LANE * 8,
    "neighbours agree": LANE // 2,
    "neighbours agree, spread out": LANE // 2 * 8,
    "second neighbours agree": LANE // 4 * 2 + LANE % 2,
    "fours agree": LANE // 4,
    "eights agree": LANE // 8,
    "halves alike": LANE % 16,
    "quarters alike": LANE % 8,
    "pairs in one half only": np.where(LANE < 16, LANE // 2, LANE),
    "each half pairs its own way": np.where(LANE < 16, LANE // 2, LANE // 4 * 2 + LANE % 2),
    "first eight lanes": np.where(LANE < 8, LANE, -1),
    "first sixteen lanes": np.where(LANE < 16, LANE, -1),
    "even lanes": np.where(LANE % 2, -1, LANE // 2),
    "lanes 0 and 31": np.where(LANE % 31, -1, LANE),
    "random": np.array(random.Random(1).choices(range(256), k=32)),
    "random, some idle": np.array(random.Random(2).choices(range(-80, 256), k=32)),
}
ELEMENTS = {"unsigned char": 1, "short": 2, "int": 4, "int2": 8, "int4": 16}


# The same for the instructions of chapter 14. `index` chooses a lane's row, or where its copy lands.
TILED = """
.version 7.5
.target sm_80
.address_size 64
.visible .entry tiled(.param .u64 a_param, .param .u64 index_param, .param .u64 out_param)
{
    .shared .align 128 .b32 tile[1024];
    .reg .b32 %d<4>, %lane, %index, %own, %chosen;
    .reg .u64 %a, %at, %out;
    .reg .pred %busy;
    ld.param.u64 %a, [a_param];
    ld.param.u64 %at, [index_param];
    ld.param.u64 %out, [out_param];
    mov.u32 %lane, %tid.x;
    mad.wide.u32 %at, %lane, 4, %at;
    mad.wide.u32 %out, %lane, 16, %out;
    ld.global.b32 %index, [%at];
    mov.u32 %own, tile;
    mov.u32 %chosen, tile;
    mad.lo.u32 %own, %lane, 16, %own;
    mov.b32 %d0, 0; mov.b32 %d1, 0; mov.b32 %d2, 0; mov.b32 %d3, 0;
    FILL
    bar.sync 0;
    BODY
    st.global.v4.b32 [%out], {%d0, %d1, %d2, %d3};
    ret;
}
""".replace(
    "FILL",
    "\n".join(f"st.shared.v4.b32 [%own + {512 * k}], {{%lane, %lane, %index, %lane}};" for k in range(8)),
)
LDMATRIX = """
    mad.lo.u32 %chosen, %index, 16, %chosen;
    ldmatrix.sync.aligned.m8n8.{shape}.shared.b16 {{{targets}}}, [%chosen];
"""
COPY = """
    setp.ge.s32 %busy, %index, 0;
    mad.wide.u32 %a, %lane, {size}, %a;
    mad.lo.u32 %chosen, %index, {size}, %chosen;
    @%busy cp.async.ca.shared.global [%chosen], [%a], {size};
    cp.async.wait_all;
    bar.sync 0;
    ld.shared.v4.b32 {{%d0, %d1, %d2, %d3}}, [%own];
"""


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def jobs():
    """Each is one launch and its arguments."""
    shuffled = np.array(random.Random(0).sample(range(1000), 1000), np.int32)
    found = {
        "gather": (gather[8, 128], ones(1000), shuffled, ones(1000)),
        "gather in runs": (gather[8, 128], ones(1000), np.sort(shuffled) // 5, ones(1000)),
        "scatter": (scatter[8, 128], ones(1000), shuffled, ones(1000)),
        "row sums": (row_sums[2, 64], ones(100, 37), ones(100)),
        "divergent loop": (uneven_loop[2, 64], ones(1000), shuffled[:128] % 9, ones(128)),
        "divergent branch": (two_paths[2, 64], ones(256), ones(3, 128)),
        "grid-stride loop": (grid_stride[3, 96], ones(2000), ones(2000)),
        "3D blocks of 5 x 3 x 3": (volume_copy[(3, 3, 2), (5, 3, 3)], ones(5, 7, 13), ones(5, 7, 13)),
        "interleaved tree sum": (tree_sum[3, 128], ones(384), ones(3)),
        "tiled matmul": (tiled_matmul[(2, 2), (16, 16)], ones(32, 48), ones(48, 32), ones(32, 32)),
    }
    for offset, stride in [(0, 1), (1, 1), (8, 1), (0, 2), (3, 7), (0, 32), (5, 0), (999, -1)]:
        found[f"offset {offset}, stride {stride}"] = (
            strided_copy[8, 128],
            ones(32000),
            ones(1000),
            offset,
            stride,
        )
    for dtype in ("uint8", "int16", "float64"):
        found[f"{dtype}, offset 3"] = (
            strided_copy[8, 128],
            ones(1003, dtype=dtype),
            ones(1000, dtype=dtype),
            3,
            1,
        )
    for block in (7, 33, 50):
        found[f"blocks of {block}"] = strided_copy[200 // block + 1, block], ones(200), ones(200), 0, 1
    for block in [(32, 8), (16, 16), (7, 5), (1, 64)]:
        grid = (50 // block[0] + 1, 70 // block[1] + 1)
        found[f"transpose, blocks of {block}"] = transpose[grid, block], ones(70, 50), ones(50, 70)
    for stride in (0, 1, 2, 3, 8, 32, 33):
        found[f"shared stride {stride}"] = shared_stride[2, 64], ones(64), ones(64), stride
    for width in (32, 33):
        found[f"tile of 32 x {width}"] = tiled_transpose(width)[(2, 2), (32, 8)], ones(64, 64), ones(64, 64)
    for element, size in ELEMENTS.items():
        kernel, dtype = (
            course.cuda_c(PATTERNED.replace("ELEMENT", element)),
            {1: "u1", 2: "i2"}.get(size, "i4"),
        )
        for name, index in PATTERNS.items():
            index, length = np.append(index, index.max()).astype(np.int32), 288 * max(size // 4, 1)
            found[f"{element}: {name}"] = (
                kernel[1, 32],
                ones(length, dtype=dtype),
                index,
                ones(length, dtype=dtype),
            )
    return found | dict(ldmatrix_jobs()) | dict(copy_jobs())


def tiled_job(body, index):
    kernel = course.ptx(TILED.replace("BODY", body))
    return kernel[1, 32], ones(1024, dtype="i4"), index.astype(np.int32), ones(128, dtype="i4")


def ldmatrix_jobs():
    for shape, count in {"x1": 1, "x2": 2, "x4": 4, "x4.trans": 4}.items():
        body = LDMATRIX.format(shape=shape, targets=", ".join(f"%d{k}" for k in range(count)))
        for name, index in PATTERNS.items():
            if index.min() >= 0:  # no lane may be idle
                yield f"ldmatrix.{shape}: {name}", tiled_job(body, index)


def copy_jobs():
    for size in (4, 8, 16):
        for name, index in PATTERNS.items():
            if len(set(busy := index[index >= 0])) == len(busy):  # two copies to one cell would race
                yield f"cp.async of {size} bytes: {name}", tiled_job(COPY.format(size=size), index)
