"""What every check needs: the operands of the line that is being compiled, and ways to raise at that line."""

from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.ir import Const

from covey.common.errors import EnvError
from covey.envs.compiled.functions import at_line

DOUBLE, WORD = ir.DoubleType(), ir.IntType(64)


class Operand(NamedTuple):
    kind: Any  # Numba's type
    value: Any  # LLVM's value

    @property
    def is_integer(self) -> bool:
        return isinstance(self.kind, types.Integer | types.Boolean)

    @property
    def is_float(self) -> bool:
        return isinstance(self.kind, types.Float)

    @property
    def is_number(self) -> bool:
        return self.is_integer or self.is_float

    @property
    def is_array(self) -> bool:
        return isinstance(self.kind, types.Array)


class Line:
    """Emits code at the place that Numba's lowering has reached."""

    def __init__(self, lower: Any) -> None:
        self._lower = lower
        self.context = lower.context
        self.builder = lower.builder

    def operand(self, variable: Any) -> Operand:
        if isinstance(variable, Const):
            kind = self.context.typing_context.resolve_value_type(variable.value)
            return Operand(kind, self.context.get_constant_generic(self.builder, kind, variable.value))
        return Operand(self._lower.typeof(variable.name), self._lower.loadvar(variable.name))

    def items(self, packed: Operand) -> list[Operand]:
        """The items of a tuple."""
        values = cgutils.unpack_tuple(self.builder, packed.value, len(packed.kind))
        return [Operand(kind, value) for kind, value in zip(packed.kind, values, strict=True)]

    def as_double(self, number: Operand) -> Any:
        return self.context.cast(self.builder, number.value, number.kind, types.float64)

    def as_word(self, integer: Operand) -> Any:
        return self.context.cast(self.builder, integer.value, integer.kind, types.int64)

    def is_nan(self, double: Any) -> Any:
        return self.builder.fcmp_unordered("uno", double, double)

    def is_finite(self, double: Any) -> Any:
        size = self.builder.call(self.builder.module.declare_intrinsic("llvm.fabs", [DOUBLE]), [double])
        return self.builder.fcmp_ordered("<", size, DOUBLE(float("inf")))

    def all(self, *conditions: Any) -> Any:
        result = cgutils.true_bit
        for condition in conditions:
            result = self.builder.and_(result, condition)
        return result

    def call(self, function: Any, result_kind: Any, *operands: Operand) -> Any:
        """Compile a small Python function, and emit a call to it."""
        signature = result_kind(*(operand.kind for operand in operands))
        return self.context.compile_internal(self.builder, function, signature, [one.value for one in operands])

    def raise_if(self, condition: Any, error: type[Exception], message: str) -> None:
        with cgutils.if_unlikely(self.builder, condition):
            self._lower.return_exception(error, (message,), loc=self._lower.loc)

    def refuse_if(self, condition: Any, message: str) -> None:
        """End the trial. Restarting the env would drop episodes that Python plays to their end."""
        place = at_line(self._lower.loc.filename, self._lower.loc.line)
        self.raise_if(condition, EnvError, f"In a compiled env, {message}{place}")
