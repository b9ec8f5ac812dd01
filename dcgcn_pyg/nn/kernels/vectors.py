"""Short float32 vectors for numba's loops. Unlike arrays, they stay in registers from one pass to the next.

An offset counts elements from the array's start, whatever its shape, and is not checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

_INT = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width, self.in_llvm = width, ir.VectorType(ir.FloatType(), width)
        super().__init__(f"Vector{width}")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.in_llvm)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, pointee: Any) -> Any:
    start = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(start, [arguments[1]]), pointee.as_pointer())


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, offset: Any, width: Any) -> Any:
    vector = Vector(width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, vector.in_llvm), align=4)

    return vector(array, types.intp, width), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, vector.in_llvm), align=4)

    return types.void(array, types.intp, vector), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Starts to bring an element into the cache. An offset past the end does no harm."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(2), _INT(1)])

    return types.void(array, types.intp), generate


@intrinsic
def add_scaled(_: Any, total: Any, amount: Any, vector: Any) -> Any:
    """`total + amount * vector`, for a number `amount`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(vector.in_llvm(ir.Undefined), arguments[1], _INT(0))
        amounts = builder.shuffle_vector(first, first, ir.VectorType(_INT, vector.width)(None))
        product = builder.fmul(amounts, arguments[2], flags=["contract"])
        return builder.fadd(arguments[0], product, flags=["contract"])

    return vector(vector, types.float32, vector), generate


@intrinsic
def store_transposed(_: Any, array: Any, offset: Any, pitch: Any, rows: Any) -> Any:
    """Stores the columns of a tuple of vectors, each `pitch` elements after the last."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        parts, width = cgutils.unpack_tuple(builder, arguments[3]), rows.dtype.width
        for column in range(width):
            values = Vector(len(parts)).in_llvm(ir.Undefined)
            for place, part in enumerate(parts):
                values = builder.insert_element(
                    values, builder.extract_element(part, _INT(column)), _INT(place)
                )
            at = builder.add(arguments[1], builder.mul(arguments[2], arguments[2].type(column)))
            builder.store(
                values, _address(context, builder, signature, (arguments[0], at), values.type), align=4
            )

    return types.void(array, types.intp, types.intp, rows), generate


@intrinsic(prefer_literal=True)
def zeros(_: Any, width: Any) -> Any:
    vector = Vector(width.literal_value)
    return vector(width), lambda *_: vector.in_llvm(None)


@intrinsic
def dot(_: Any, one: Any, other: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        products, width = builder.fmul(*arguments, flags=["contract"]), one.width
        while width := width // 2:
            halves = (ir.VectorType(_INT, width)(list(range(first, first + width))) for first in (0, width))
            parts = [builder.shuffle_vector(products, products, half) for half in halves]
            products = builder.fadd(*parts, flags=["contract"])
        return builder.extract_element(products, _INT(0))

    return types.float32(one, other), generate
