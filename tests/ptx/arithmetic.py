"""The instructions that each thread runs on its own registers, after NVIDIA's PTX manual."""

import numpy as np

from tests.ptx.parse import TYPES, instruction

INTEGER = "[su](16|32|64)"
BITS = "b(16|32|64)"
FLOAT = "f(16|32)(x2)?"

_SMALLEST = np.finfo(np.float32).smallest_normal
_EXACT = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "mad": lambda a, b, c: a * b + c,
    "fma": lambda a, b, c: (a.astype(np.float64) * b + c).astype(a.dtype),
    "div": np.divide,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rem": np.fmod,
    "abs": np.abs,
    "neg": np.negative,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
}
_APPROXIMATE = {
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "ex2": np.exp2,
    "lg2": np.log2,
}
_COMPARISONS = {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}
_TO_WHOLE = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


def _flushed(values):
    return np.where(np.abs(values) < _SMALLEST, values * 0, values)


def _apply(threads, step, function):
    """Set the first operand to `function` of the others. Packed pairs are columns."""
    target, *sources = step.operands
    if packed := step.type.endswith("x2"):
        pair, dtype = f"b{2 * int(step.type[1:3])}", TYPES[step.type[:3]]
        values = [threads.read(each, pair).view(dtype).reshape(-1, 2) for each in sources]
    else:
        values = [threads.read(each, step.type) for each in sources]
    if "ftz" in step.parts:
        result = _flushed(function(*map(_flushed, values)))
    else:
        result = function(*values)
    threads.write(target, result.view(TYPES[pair]).ravel() if packed else result)


@instruction(
    rf"(add|sub|mul\.lo|mad\.lo|rem|abs|neg)\.{INTEGER}",
    rf"(and|or|xor|not)\.({BITS}|pred)",
    rf"((add|sub|mul)(\.rn)?|fma\.rn|abs|neg)(\.ftz)?\.{FLOAT}",
    r"(div|rcp|sqrt)\.rn(\.ftz)?\.f32",
)
def exact(threads, step):
    _apply(threads, step, _EXACT[step.name])


@instruction(r"((add|sub)(\.rn)?|fma\.rn)\.f32\.f16")
def mixed_precision(threads, step):
    """From SM 100. The last operand is FP32, and the others are widened to it."""
    target, *halves, single = step.operands
    values = [threads.read(each, "f16").astype(np.float32) for each in halves]
    threads.write(target, _EXACT[step.name](*values, threads.read(single, "f32")))


@instruction(r"(rcp|sqrt|rsqrt|ex2|lg2)\.approx(\.ftz)?\.f32")
def approximate(threads, step):
    function = _APPROXIMATE[step.name]
    _apply(threads, step, lambda x: threads.approximate(function(x.astype(np.float64))))


@instruction(r"div\.(approx|full)(\.ftz)?\.f32")
def quick_division(threads, step):
    """The machine code multiplies by an approximate reciprocal. `full` first scales the divisor."""

    def divide(a, b):
        mantissa, exponent = np.frexp(b) if "full" in step.parts else (b, 0)
        reciprocal = _flushed(threads.approximate(1 / mantissa.astype(np.float64)))
        return np.ldexp(a.astype(np.float64) * reciprocal, -exponent).astype(np.float32)

    _apply(threads, step, divide)


@instruction(rf"div\.{INTEGER}")
def integer_division(threads, step):
    _apply(threads, step, lambda a, b: (a - np.fmod(a, b)) // b)


@instruction(rf"(min|max)\.{INTEGER}", rf"(min|max)(\.ftz)?(\.NaN)?(\.xorsign\.abs)?\.{FLOAT}")
def extreme(threads, step):
    """NaN loses to a number, unless the opcode says otherwise."""
    plain, keeping = (np.fmin, np.minimum) if step.name == "min" else (np.fmax, np.maximum)
    choose = keeping if "NaN" in step.parts else plain

    def by_magnitude(a, b):
        size = choose(np.abs(a), np.abs(b))
        return np.where(np.signbit(a) ^ np.signbit(b), -size, size)

    function = by_magnitude if "xorsign" in step.parts else choose
    _apply(
        threads, step, lambda a, b, c=None: function(a, b) if c is None else choose(choose(a, b), c)
    )


@instruction(r"(mul\.(wide|hi)|mad\.wide)\.[su](16|32)")
def wide_product(threads, step):
    target, a, b, *addend = step.operands
    bits = int(step.type[1:])
    wide = f"{step.type[0]}{2 * bits}"
    product = threads.read(a, step.type).astype(TYPES[wide]) * threads.read(b, step.type)
    if "hi" in step.parts:
        product = (product >> bits).astype(TYPES[step.type])
    threads.write(target, product + threads.read(*addend, wide) if addend else product)


@instruction(rf"shl\.{BITS}", rf"shr\.({BITS}|{INTEGER})")
def shift(threads, step):
    """In NumPy as in PTX, a shift past the width leaves only zeros, or the sign."""
    target, source, places = step.operands
    value = threads.read(source, step.type)
    count = np.minimum(threads.read(places, "u32"), 64).astype(value.dtype)
    threads.write(target, value << count if step.name == "shl" else value >> count)


@instruction(r"bfe\.[su](32|64)")
def bit_field(threads, step):
    target, source, start, length = step.operands
    value, bits = threads.read(source, step.type), int(step.type[1:])
    threads.write(target, value << (bits - int(start) - int(length)) >> (bits - int(length)))


@instruction(r"prmt\.b32")
def permute_bytes(threads, step):
    """Each nibble of the selector picks one of eight bytes, or by its top bit that byte's sign."""
    target, low, high, selector = step.operands
    pool = threads.read_rows((low, high), "b32").view(np.uint8)
    nibbles = threads.read_all(selector, "s32")[:, None] >> np.arange(0, 16, 4)
    picked = np.take_along_axis(pool, nibbles & 7, axis=1)
    result = np.where(nibbles & 8, (picked >> 7) * np.uint8(255), picked)
    threads.write(target, result.view(np.uint32).ravel())


@instruction(
    rf"setp\.(eq|ne|lt|le|gt|ge)\.({BITS}|{INTEGER})",
    r"setp\.((eq|ne|lt|le|gt|ge)u?|num|nan)\.f(16|32)",
)
def compare(threads, step):
    """A comparison that ends in `u` is also true of NaN."""
    test = _COMPARISONS[step.parts[1].removesuffix("u")]
    if step.parts[1].endswith("u"):
        _apply(threads, step, lambda a, b: test(a, b) | _COMPARISONS["nan"](a, b))
    else:
        _apply(threads, step, test)


@instruction(rf"selp\.({BITS}|{INTEGER}|f32)")
def select(threads, step):
    target, chosen, other, condition = step.operands
    values = threads.read(chosen, step.type), threads.read(other, step.type)
    threads.write(target, np.where(threads.read(condition, "pred"), *values))


@instruction(rf"mov\.({BITS}|{INTEGER}|f32|pred)")
def move(threads, step):
    """It also packs registers into a wider one, and unpacks them. The first is the lowest."""
    target, source = step.operands
    if isinstance(source, tuple):
        parts = threads.read_rows(source, f"b{int(step.type[1:]) // len(source)}")
        threads.write(target, parts.view(TYPES[step.type]).ravel())
    elif isinstance(target, tuple):
        part = TYPES[f"b{int(step.type[1:]) // len(target)}"]
        threads.write_rows(
            target, threads.read(source, step.type).view(part).reshape(-1, len(target))
        )
    else:
        threads.write(target, threads.read(source, step.type))


@instruction(
    r"cvt\.[su](8|16|32|64)\.[su](8|16|32|64)",
    r"cvt\.rn\.f(16|32)\.[su](8|16|32|64)",
    r"cvt\.(f32\.f16|rn\.f16\.f32)",
)
def convert(threads, step):
    _apply(threads, step, lambda value: value.astype(TYPES[step.parts[-2]]))


@instruction(r"cvt\.r[nzmp]i(\.ftz)?\.f32\.f32")
def to_whole_number(threads, step):
    _apply(threads, step, _TO_WHOLE[step.parts[1]])


@instruction(r"cvt\.r[nzmp]i\.[su](16|32)\.f32")
def to_integer(threads, step):
    """It saturates, and NaN gives zero."""
    limits = np.iinfo(TYPES[step.parts[2]])

    def saturate(value):
        whole = _TO_WHOLE[step.parts[1]](np.nan_to_num(value.astype(np.float64)))
        return whole.clip(limits.min, limits.max).astype(limits.dtype)

    _apply(threads, step, saturate)


@instruction(r"cvt\.rn\.f16x2\.f32")
def to_half_pair(threads, step):
    target, upper, lower = step.operands
    pair = threads.read_rows((lower, upper), "f32").astype(np.float16)
    threads.write(target, pair.view(np.uint32).ravel())


@instruction(r"cvt\.rna\.tf32\.f32")
def to_tf32(threads, step):
    """Ten bits of mantissa, with ties away from zero."""

    def shorten(value):
        rounded = (value.view(np.uint32) + np.uint32(0x1000)) & np.uint32(0xFFFFE000)
        return np.where(np.isnan(value), value, rounded.view(np.float32))

    _apply(threads, step, shorten)
