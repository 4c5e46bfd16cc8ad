"""Writing loops over the processor's vectors in Python, and compiling them with LLVM.

A program is a function that is run once, on a `Code`. Its arithmetic on `Value`s is recorded and not done. That and
compiling it take a few hundredths of a second, so each process does it for its own processor, and nothing is cached.
"""

import ctypes
import math
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, partialmethod
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from elmmpi.base.errors import InputError

_INDEX, _PLACE = ir.IntType(64), ir.IntType(32)
_REALS = {4: ir.FloatType(), 8: ir.DoubleType()}
_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097")
_LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412")
_FEATURES = {"x86-64-v2": "", "x86-64-v3": "+avx", "x86-64-v4": "+avx,+avx512f"}
_COMPILING = threading.Lock()


@cache
def may_run() -> bool:
    """Some hardened systems forbid it, and a call would then crash."""
    try:
        llvm.check_jit_execution()
    except OSError:
        return False
    return True


@dataclass(frozen=True)
class Processor:
    triple: str
    name: str
    features: str

    @classmethod
    @cache
    def named(cls, name: str) -> "Processor":
        """This one, or held to a level of x86-64 that it has."""
        if not may_run():
            raise InputError(f"ELMMPI_KERNELS is {name}, but this system forbids code that is compiled in memory.")
        triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features().flatten()
        if name not in _FEATURES:
            return cls(triple, llvm.get_host_cpu_name(), features)
        if not triple.startswith("x86_64") or not set(_FEATURES[name].split(",")) <= {"", *features.split(",")}:
            raise InputError(f"ELMMPI_KERNELS is {name}, which this processor cannot run.")
        return cls(triple, name, _FEATURES[name])

    @property
    def vector_bytes(self) -> int:
        features = self.features.split(",")
        return 64 if "+avx512f" in features else 32 if "+avx" in features else 16

    @property
    def registers(self) -> int:
        return 16 if self.triple.startswith("x86") and self.vector_bytes < 64 else 32

    def machine(self) -> llvm.TargetMachine:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        return llvm.Target.from_triple(self.triple).create_target_machine(self.name, self.features, jit=True)


@dataclass(frozen=True)
class Value:
    """An index, a real number or a vector of them, as it will be when the program runs."""

    code: "Code"
    ir: Any

    def _arithmetic(self, name: str, is_turned: bool, other: "Value | float") -> "Value":
        operands = (self.ir, self._like(other))[:: -1 if is_turned else 1]
        if self.ir.type == _INDEX:
            return Value(self.code, getattr(self.code.builder, name.replace("div", "sdiv"))(*operands))
        return Value(self.code, getattr(self.code.builder, f"f{name}")(*operands, flags=["contract"]))

    __add__ = __radd__ = partialmethod(_arithmetic, "add", False)
    __mul__ = __rmul__ = partialmethod(_arithmetic, "mul", False)
    __sub__, __rsub__ = partialmethod(_arithmetic, "sub", False), partialmethod(_arithmetic, "sub", True)
    __truediv__ = __floordiv__ = partialmethod(_arithmetic, "div", False)

    @property
    def width(self) -> int:
        return self.ir.type.count

    @property
    def itemsize(self) -> int:
        return 4 if getattr(self.ir.type, "element", self.ir.type) == _REALS[4] else 8

    def __abs__(self) -> "Value":
        return Value(self.code, self.code.call("fabs", self.ir))

    def at_most(self, bound: "Value | float") -> "Value":
        """NaN stays NaN."""
        return self._unless(">", bound)

    def at_least(self, bound: "Value | float") -> "Value":
        return self._unless("<", bound)

    def where_above(self, bound: "Value", value: "Value") -> "Value":
        """That value in the lanes that are above the bound, and 0 in the others."""
        is_above = self.code.builder.fcmp_ordered(">", self.ir, bound.ir)
        return Value(self.code, self.code.builder.select(is_above, value.ir, value._like(0)))

    def as_index(self) -> "Value":
        return Value(self.code, self.code.builder.fptosi(self.ir, _INDEX))

    def astype(self, dtype: type) -> "Value":
        kind, builder = _REALS[size := np.dtype(dtype).itemsize], self.code.builder
        kind = ir.VectorType(kind, self.width) if isinstance(self.ir.type, ir.VectorType) else kind
        return Value(self.code, (builder.fpext if size > self.itemsize else builder.fptrunc)(self.ir, kind))

    def spread(self, width: int) -> "Value":
        """A number, in each lane of a vector."""
        vector = self.code.builder.insert_element(ir.VectorType(self.ir.type, 1)(None), self.ir, _PLACE(0))
        return Value(self.code, vector)._lanes([0] * width)

    def split(self, width: int) -> list["Value"]:
        return [self._lanes(range(start, start + width)) for start in range(0, self.width, width)]

    def total(self) -> "Value":
        """Of the lanes."""
        if self.width == 1:
            return Value(self.code, self.code.builder.extract_element(self.ir, _PLACE(0)))
        low, high = self.split(self.width // 2)
        return (low + high).total()

    def polynomial(self, coefficients: Sequence[float]) -> "Value":
        """From the constant term up."""
        result = self * coefficients[-1] + coefficients[-2]
        for coefficient in reversed(coefficients[:-2]):
            result = result * self + coefficient
        return result

    def exp_parts(self) -> tuple["Value", "Value", "Value"]:
        """s, P and Q with exp(x) = s·(P + Q) / (P − Q), for an x that gives a normal number.

        s is the nearest power of two, and the rest is Padé's approximant with its even and its odd part. Callers keep
        the fraction, so that a whole activation needs one division.
        """
        bits, order = (23, 3) if self.itemsize == 4 else (52, 6)
        # Adding this rounds to a whole number, and leaves the exponent of that power of two in the lowest bits.
        magic = 1.5 * 2**bits + (127 if self.itemsize == 4 else 1023)
        rounded, builder = self * float(1 / _LN2) + magic, self.code.builder
        words = ir.VectorType(ir.IntType(8 * self.itemsize), self.width)
        power = builder.bitcast(builder.shl(builder.bitcast(rounded.ir, words), words(bits)), self.ir.type)
        count, high = rounded - magic, round(_LN2 * 2 ** (bits - 11)) / 2 ** (bits - 11)  # its products are exact
        rest = self - count * high - count * float(_LN2 - Fraction(high))
        terms = [math.comb(order, at) / math.perm(2 * order, at) for at in range(order + 1)]
        square = rest * rest
        return Value(self.code, power), square.polynomial(terms[::2]), rest * square.polynomial(terms[1::2])

    def cos(self) -> "Value":
        """By the sine's series at the nearest zero. The C library takes the rare vector with a huge value."""
        code, real, count = self.code, np.dtype(f"f{self.itemsize}").type, 6 if self.itemsize == 4 else 11
        result = code.variable(self)
        huge = code.builder.fcmp_ordered(">", abs(self).ir, self._like(2.0 ** (4 * self.itemsize)))
        flags = ir.IntType(huge.type.count)
        is_any = code.builder.icmp_unsigned("!=", code.builder.bitcast(huge, flags), flags(0))
        with code.builder.if_else(is_any, likely=False) as (rare, usual):
            with rare:
                result.value = Value(code, code.call("cos", self.ir))
            with usual:
                turns, rest, left = Value(code, code.call("floor", (self * float(1 / _PI)).ir)), self.ir, _PI
                for _ in range(3):
                    rest = code.call("fma", (turns + 0.5).ir, self._like(-(part := float(real(float(left))))), rest)
                    left -= Fraction(part)
                sign = 4 * (0.5 * turns - Value(code, code.call("floor", (0.5 * turns).ir))) - 1
                terms, near = [(-1) ** at / math.factorial(2 * at + 1) for at in range(count)], Value(code, rest)
                result.value = sign * near * (near * near).polynomial(terms)
        return result.value

    def _like(self, other: "Value | float") -> Any:
        return other.ir if isinstance(other, Value) else self.ir.type(other)

    def _unless(self, relation: str, bound: "Value | float") -> "Value":
        builder, limit = self.code.builder, self._like(bound)
        compare = builder.icmp_signed if self.ir.type == _INDEX else builder.fcmp_ordered
        return Value(self.code, builder.select(compare(relation, self.ir, limit), limit, self.ir))

    def _lanes(self, lanes: Sequence[int]) -> "Value":
        order = ir.VectorType(_PLACE, len(lanes))(list(lanes))
        return Value(self.code, self.code.builder.shuffle_vector(self.ir, self.ir, order))


class Variable:
    """Carries a value from one turn of a loop to the next, in a register."""

    def __init__(self, code: "Code", room: Any) -> None:
        self._code, self._room = code, room

    @property
    def value(self) -> Value:
        return Value(self._code, self._code.builder.load(self._room))

    @value.setter
    def value(self, value: Value) -> None:
        self._code.builder.store(value.ir, self._room)


@dataclass(frozen=True)
class Matrix:
    """An argument: a NumPy array whose rows are contiguous. No index is checked."""

    dtype: np.dtype
    address: Value
    stride: Value
    rows: Value
    columns: Value

    @property
    def real(self) -> Any:
        return _REALS[self.dtype.itemsize]

    def __getitem__(self, place: tuple[Value | int, Value | int]) -> Value:
        return Value(self.rows.code, self.rows.code.builder.load(self._pointer(*place, self.real), align=1))

    def __setitem__(self, place: tuple[Value | int, Value | int], value: Value) -> None:
        """A vector fills as many columns as it has lanes."""
        value.code.builder.store(value.ir, self._pointer(*place, value.ir.type), align=1)

    def vector(self, row: Value | int, column: Value | int, width: int) -> Value:
        pointer = self._pointer(row, column, ir.VectorType(self.real, width))
        return Value(self.rows.code, self.rows.code.builder.load(pointer, align=1))

    def _pointer(self, row: Value | int, column: Value | int, kind: Any) -> Any:
        builder = self.rows.code.builder
        start = builder.inttoptr((self.address + self.stride * row).ir, self.real.as_pointer())
        return builder.bitcast(builder.gep(start, [self.rows._like(column)]), kind.as_pointer())


class Code:
    """A function that is being written."""

    def __init__(self, processor: Processor) -> None:
        self.processor, self.module = processor, ir.Module()
        self.arguments: dict[str, Matrix] = {}
        self._function = ir.Function(self.module, ir.FunctionType(ir.VoidType(), [_INDEX.as_pointer()]), "program")
        self.builder = ir.IRBuilder(self._function.append_basic_block())

    def matrix(self, name: str, dtype: type) -> Matrix:
        """The argument of that name."""
        if name not in self.arguments:
            with self.builder.goto_entry_block():
                places = (_INDEX(4 * len(self.arguments) + at) for at in range(4))
                words = [
                    Value(self, self.builder.load(self.builder.gep(self._function.args[0], [at]))) for at in places
                ]
            self.arguments[name] = Matrix(np.dtype(dtype), *words)
        return self.arguments[name]

    def zeros(self, dtype: type, width: int) -> Value:
        return Value(self, ir.VectorType(_REALS[np.dtype(dtype).itemsize], width)(None))

    def variable(self, first: Value) -> Variable:
        with self.builder.goto_entry_block():
            variable = Variable(self, self.builder.alloca(first.ir.type))
        variable.value = first
        return variable

    def range(self, stop: Value, step: int = 1) -> Iterator[Value]:
        """The body of a `for` over this is written once, and runs for 0, step, … below `stop`, but at least once."""
        builder, index, body = self.builder, self.variable(Value(self, _INDEX(0))), self.builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        yield index.value
        index.value += step
        builder.cbranch(builder.icmp_signed("<", index.value.ir, stop.ir), body, after := builder.append_basic_block())
        builder.position_at_end(after)

    def call(self, name: str, *vectors: Any) -> Any:
        """One of LLVM's own functions."""
        kind = vectors[0].type
        name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
        known = self.module.globals.get(name)
        return self.builder.call(
            known or ir.Function(self.module, ir.FunctionType(kind, [kind] * len(vectors)), name), vectors
        )

    def finished(self, machine: llvm.TargetMachine) -> llvm.ModuleRef:
        self.builder.ret_void()
        self.module.triple, self.module.data_layout = self.processor.triple, str(machine.target_data)
        module, passes = llvm.parse_assembly(str(self.module)), llvm.create_new_function_pass_manager()
        passes.add_sroa_pass()
        passes.run(module.get_function("program"), llvm.create_pass_builder(machine, llvm.PipelineTuningOptions()))
        return module


class Program:
    """Call it with its matrices by name. It releases the GIL."""

    def __init__(self, processor: Processor, write: Callable[..., None], settings: tuple[Hashable, ...]) -> None:
        write(code := Code(processor), *settings)
        self._arguments, machine = {name: one.dtype for name, one in code.arguments.items()}, processor.machine()
        self._engine = llvm.create_mcjit_compiler(code.finished(machine), machine)
        self._engine.finalize_object()
        self._function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._engine.get_function_address("program"))

    def __call__(self, **matrices: np.ndarray) -> None:
        words: list[int] = []
        for name, dtype in self._arguments.items():
            matrix = matrices[name]
            assert (
                matrix.size and matrix.dtype == dtype and (matrix.strides[1] == dtype.itemsize or matrix.shape[1] == 1)
            )
            words += matrix.ctypes.data, matrix.strides[0], *matrix.shape
        self._function((ctypes.c_int64 * len(words))(*words))


_programs = cache(Program)


def compiled(processor: Processor, write: Callable[..., None], *settings: Hashable) -> Program:
    with _COMPILING:  # so that threads do not each compile it
        return _programs(processor, write, settings)
