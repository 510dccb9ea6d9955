"""From Triton's PTX to a list of instructions, each with the function that runs it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

TYPES = {
    f"{kind}{8 * size}": np.dtype(f"{letter}{size}")
    for kind, letter in ("bu", "uu", "si", "ff")
    for size in (1, 2, 4, 8)
    if (kind, size) != ("f", 1)
} | {"pred": np.dtype(bool)}

_STATEMENT = re.compile(r"(?:@(!?)(%\w+)\s+)?(\S+)\s*(.*)", re.DOTALL)
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|[^,\s]+")
_handlers = {}


class KernelFault(AssertionError):
    """The kernel breaks a rule of the GPU, or uses an instruction that is not known here."""


def instruction(*patterns):
    """Let the decorated `function(threads, instruction)` run each opcode that matches in full."""

    def register(function):
        _handlers.update(dict.fromkeys(patterns, function))
        return function

    return register


@dataclass(frozen=True)
class Address:
    base: str
    offset: int


@dataclass(frozen=True)
class Instruction:
    text: str
    run: Callable
    parts: tuple[str, ...]
    """The opcode, split at its dots."""
    operands: tuple
    """Each is a register, a literal, a label, a tuple of registers or an `Address`."""
    guard: str | None
    negated: bool

    @property
    def name(self):
        return self.parts[0]

    @property
    def type(self):
        return self.parts[-1]


@dataclass(frozen=True)
class Program:
    name: str
    instructions: tuple[Instruction, ...]
    labels: dict[str, int]
    parameters: tuple[str, ...]
    registers: dict[str, np.dtype]
    """The type of every register."""
    threads: int
    """In a block."""


@cache
def parse(ptx):
    """An instruction that is not known is a fault, whether or not it would ever run."""
    head, _, rest = re.sub(r"//.*", "", ptx).partition(".entry")[2].partition("\n{")
    instructions, labels, registers = [], {}, {}
    for statement in rest.partition("\n}")[0].split(";"):
        # Braces before a statement open or close a scope for registers.
        statement = " ".join(statement.split()).lstrip("{} ")
        while label := re.match(r"(\$\w+):[\s{]*", statement):
            labels[label[1]], statement = len(instructions), statement[label.end() :]
        if declared := re.fullmatch(r"\.reg \.(\w+) ([%\w]+)(?:<(\d+)>)?", statement):
            kind, stem, count = declared.groups()
            names = [f"{stem}{number}" for number in range(int(count))] if count else [stem]
            registers |= dict.fromkeys(names, TYPES[kind])
        elif statement and not statement.startswith(".pragma"):
            instructions.append(_instruction(statement))
    parameters = tuple(re.findall(r"\w+_param_\d+", head))
    threads = int(re.search(r"\.reqntid (\d+)", head)[1])
    return Program(
        head.partition("(")[0].strip(), tuple(instructions), labels, parameters, registers, threads
    )


def _instruction(text):
    negated, guard, opcode, operands = _STATEMENT.fullmatch(text).groups()
    if (run := _handler(opcode)) is None:
        raise KernelFault(f"unknown instruction: {text}")
    parsed = tuple(map(_operand, _OPERAND.findall(operands)))
    return Instruction(text, run, tuple(opcode.split(".")), parsed, guard, bool(negated))


@cache
def _handler(opcode):
    return next((run for pattern, run in _handlers.items() if re.fullmatch(pattern, opcode)), None)


def _operand(text):
    inner = text[1:-1].replace(" ", "")
    if text[0] == "{":
        return tuple(inner.split(","))
    if text[0] == "[":
        base, _, offset = inner.partition("+")
        return Address(base, int(offset or "0", 0))
    return text


@cache
def literal(text, dtype):
    """An immediate operand, as an array of one value that must not be changed."""
    bits = int(text[2:], 16) if text[:2] in ("0f", "0d") else int(text.rstrip("U"), 0)
    if dtype.kind == "b":
        return np.array([bits != 0])
    return np.array([bits % 256**dtype.itemsize], f"u{dtype.itemsize}").view(dtype)
