"""The compiled form of the operations of `voisin.jit.lanes`, in portable LLVM IR.

An intrinsic takes the Numba types of its arguments, and returns its signature and a code generator.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from types import FunctionType
from typing import Any

from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from voisin.jit import lanes as operations
from voisin.jit.lanes import LANE_COUNT, Broadcaster, Loader

_INT32 = ir.IntType(32)

# A function that takes an `ir.IRBuilder` and operands, and emits the instructions for an operation.
_Emitter = Callable[..., ir.Value]
# The return value of an intrinsic's typing function: its signature and its code generator.
_IntrinsicDefinition = tuple[Signature, Callable[..., ir.Value]]


class Lanes(types.Type):
    """The Numba type of a SIMD vector with `count` lanes of `dtype`."""

    def __init__(self, dtype: types.Type, count: int) -> None:
        self.dtype = dtype
        self.count = count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    """The data model that represents `Lanes` as an LLVM vector."""

    def __init__(self, manager: DataModelManager, lanes_type: Lanes) -> None:
        element_type = manager.lookup(lanes_type.dtype).get_value_type()
        super().__init__(manager, lanes_type, ir.VectorType(element_type, lanes_type.count))


FLOAT64_LANES = Lanes(types.float64, LANE_COUNT)


def find_intrinsic(value: object) -> object:
    """Return what kernels call in place of the lane operation `value`, or None if there is no substitute."""
    if isinstance(value, Loader):
        return _make_loader(Lanes(from_dtype(value.dtype), value.lane_count))
    if isinstance(value, Broadcaster):
        return _make_broadcaster(Lanes(from_dtype(value.dtype), value.lane_count))
    return _INTRINSICS.get(value) if isinstance(value, FunctionType) else None


def emit_shuffle(
    builder: ir.IRBuilder, first: ir.Value, second: ir.Value, lane_indices: Iterable[int]
) -> ir.Value:
    """Emit a shuffle that selects `lane_indices` from the concatenation of `first` and `second`."""
    lane_indices = list(lane_indices)
    mask = ir.Constant(ir.VectorType(_INT32, len(lane_indices)), lane_indices)
    return builder.shuffle_vector(first, second, mask)


def emit_broadcast(builder: ir.IRBuilder, scalar: ir.Value, lane_count: int) -> ir.Value:
    """Emit a vector with `scalar` in each of `lane_count` lanes."""
    single_lane = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, _INT32(0))
    return emit_shuffle(builder, single_lane, single_lane, [0] * lane_count)


def emit_call(builder: ir.IRBuilder, name: str, return_type: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Emit a call to the LLVM function `name`, and declare the function if necessary."""
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


def emit_element_pointer(
    context: BaseContext,
    builder: ir.IRBuilder,
    argument_types: Sequence[types.Type],
    arguments: Sequence[ir.Value],
    pointee_type: ir.Type,
) -> ir.Value:
    """Emit a `pointee_type` pointer to `array[index]`, where `arguments` starts with `array` and `index`."""
    array_type, index_type = argument_types[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    if isinstance(index_type, types.BaseTuple):
        typed_indices = list(zip(cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True))
    else:
        typed_indices = [(arguments[1], index_type)]
    indices = [context.cast(builder, index, source_type, types.intp) for index, source_type in typed_indices]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, indices)
    return builder.bitcast(pointer, pointee_type.as_pointer())


def _emit_conversion(
    context: BaseContext, builder: ir.IRBuilder, vector: ir.Value, source_dtype: types.Type, target: Lanes
) -> ir.Value:
    """Convert `vector` to `target`: signed integers or narrower floats to floats, or floats to integers.

    Floats are converted to int32, and wrap around if the target type is narrower.
    """
    target_type = context.get_value_type(target)
    if source_dtype == target.dtype:
        return vector
    if isinstance(target.dtype, types.Float):
        if isinstance(source_dtype, types.Integer):
            return builder.sitofp(vector, target_type)
        return builder.fpext(vector, target_type)
    integers = builder.fptosi(vector, ir.VectorType(_INT32, target.count))
    return integers if target.dtype.bitwidth == 32 else builder.trunc(integers, target_type)


def _emit_vector_operand(
    context: BaseContext, builder: ir.IRBuilder, value: ir.Value, value_type: types.Type, lanes_type: Lanes
) -> ir.Value:
    """Return `value` if it is a vector. Otherwise cast the scalar and broadcast it to `lanes_type`."""
    if isinstance(value_type, Lanes):
        return value
    scalar = context.cast(builder, value, value_type, lanes_type.dtype)
    return emit_broadcast(builder, scalar, lanes_type.count)


@cache
def _make_loader(lanes_type: Lanes) -> Callable[..., Any]:
    """Create the intrinsic `load(array, index)`, which reads `lanes_type.count` consecutive elements."""

    def load(_: object, array: types.Array, index: types.Type) -> _IntrinsicDefinition:
        def generate_code(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
        ) -> ir.Value:
            stored_type = context.get_value_type(Lanes(array.dtype, lanes_type.count))
            pointer = emit_element_pointer(context, builder, signature.args, arguments, stored_type)
            return _emit_conversion(context, builder, builder.load(pointer, align=1), array.dtype, lanes_type)

        return lanes_type(array, index), generate_code

    return intrinsic(load)


@intrinsic
def _load_row(_: object, matrix: types.Array, index: types.BaseTuple) -> _IntrinsicDefinition:

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        stored_type = context.get_value_type(Lanes(matrix.dtype, LANE_COUNT))
        pointer = emit_element_pointer(context, builder, signature.args, arguments, stored_type)
        shape = context.make_array(matrix)(context, builder, arguments[0]).shape
        column_index = context.cast(builder, builder.extract_value(arguments[1], 1), index[1], types.intp)
        remaining_count = builder.trunc(builder.sub(builder.extract_value(shape, 1), column_index), _INT32)
        result_pointer = cgutils.alloca_once(builder, stored_type)
        is_full_vector = builder.icmp_signed(">=", remaining_count, _INT32(LANE_COUNT))
        with builder.if_else(is_full_vector) as (full_branch, masked_branch):
            with full_branch:
                builder.store(builder.load(pointer, align=1), result_pointer)
            with masked_branch:
                lane_indices = ir.Constant(ir.VectorType(_INT32, LANE_COUNT), list(range(LANE_COUNT)))
                limits = emit_broadcast(builder, remaining_count, LANE_COUNT)
                mask = builder.icmp_signed("<", lane_indices, limits)
                name = f"llvm.masked.load.v{LANE_COUNT}{stored_type.element.intrinsic_name}.p0"
                vector = emit_call(builder, name, stored_type, pointer, _INT32(1), mask, stored_type(None))
                builder.store(vector, result_pointer)
        return _emit_conversion(context, builder, builder.load(result_pointer), matrix.dtype, FLOAT64_LANES)

    return FLOAT64_LANES(matrix, index), generate_code


@intrinsic
def _load_word(_: object, data: types.Array, index: types.Type) -> _IntrinsicDefinition:
    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        pointer = emit_element_pointer(context, builder, signature.args, arguments, ir.IntType(64))
        return builder.load(pointer, align=1)

    return types.int64(data, index), generate_code


@intrinsic
def _store(_: object, array: types.Array, index: types.Type, lanes: Lanes) -> _IntrinsicDefinition:

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        stored_lanes = Lanes(array.dtype, lanes.count)
        vector = _emit_conversion(context, builder, arguments[2], lanes.dtype, stored_lanes)
        pointer = emit_element_pointer(context, builder, signature.args, arguments, vector.type)
        builder.store(vector, pointer, align=1)
        return context.get_dummy_value()

    return types.none(array, index, lanes), generate_code


@cache
def _make_broadcaster(lanes_type: Lanes) -> Callable[..., Any]:
    """Create the intrinsic `broadcast(scalar)`, which returns a `lanes_type` vector filled with `scalar`."""

    def broadcast(_: object, scalar: types.Type) -> _IntrinsicDefinition:
        def generate_code(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
        ) -> ir.Value:
            return _emit_vector_operand(context, builder, arguments[0], scalar, lanes_type)

        return lanes_type(scalar), generate_code

    return intrinsic(broadcast)


@intrinsic
def _shift_lanes(_: object, previous: Lanes, lanes: Lanes) -> _IntrinsicDefinition:
    lane_indices = range(lanes.count - 1, 2 * lanes.count - 1)

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        return emit_shuffle(builder, arguments[0], arguments[1], lane_indices)

    return lanes(previous, lanes), generate_code


def _make_selector(comparison: str) -> Callable[..., Any]:
    """Create the intrinsic `select(left, right, if_true, if_false)`, which applies `comparison` per lane.

    The comparison is false where `left` or `right` is NaN.
    """

    def select(_: object, left: Lanes, right: Lanes, if_true: Lanes, if_false: Lanes) -> _IntrinsicDefinition:
        def generate_code(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
        ) -> ir.Value:
            mask = builder.fcmp_ordered(comparison, arguments[0], arguments[1])
            return builder.select(mask, arguments[2], arguments[3])

        return FLOAT64_LANES(FLOAT64_LANES, FLOAT64_LANES, FLOAT64_LANES, FLOAT64_LANES), generate_code

    return intrinsic(select)


@intrinsic
def _prefetch(_: object, array: types.Array, index: types.Type) -> _IntrinsicDefinition:

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        pointer = emit_element_pointer(context, builder, signature.args, arguments, ir.IntType(8))
        # The constants select a read access, the highest temporal locality and the data cache.
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _INT32(0), _INT32(3), _INT32(1))
        return context.get_dummy_value()

    return types.none(array, index), generate_code


@intrinsic
def _disable_loop_unrolling(_: object) -> _IntrinsicDefinition:

    def generate_code(context: BaseContext, builder: ir.IRBuilder, *_: object) -> ir.Value:
        builder.function.attributes.add("optsize")
        return context.get_dummy_value()

    return types.none(), generate_code


def _register_elementwise(function: Callable[..., object], arity: int, emitter: _Emitter) -> None:
    """Register `emitter` as Numba's implementation of `function` for float vectors. Scalars are broadcast."""

    def infer_result_type(*operand_types: types.Type) -> Lanes | None:
        vector_types = {operand_type for operand_type in operand_types if isinstance(operand_type, Lanes)}
        is_supported = all(isinstance(operand_type, Lanes | types.Number) for operand_type in operand_types)
        return vector_types.pop() if is_supported and len(vector_types) == 1 else None

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        operands = [
            _emit_vector_operand(context, builder, argument, argument_type, signature.return_type)
            for argument, argument_type in zip(arguments, signature.args, strict=True)
        ]
        return emitter(builder, *operands)

    typers = {1: lambda a: infer_result_type(a), 2: lambda a, b: infer_result_type(a, b)}
    signatures: dict[int, list[tuple[type, ...]]] = {
        1: [(Lanes,)],
        2: [(Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)],
    }
    type_callable(function)(lambda _: typers[arity])
    for operand_types in signatures[arity]:
        lower_builtin(function, *operand_types)(generate_code)


def _make_unary_emitter(name: str) -> _Emitter:
    """Create an emitter that calls the LLVM intrinsic `llvm.<name>` on one vector."""

    def emit_unary_call(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
        suffix = f"v{vector.type.count}{vector.type.element.intrinsic_name}"
        return emit_call(builder, f"llvm.{name}.{suffix}", vector.type, vector)

    return emit_unary_call


def _make_select_emitter(comparison: str) -> _Emitter:
    """Create an emitter of `a if a <comparison> b else b`, per lane."""
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


def _emit_replace_nan(builder: ir.IRBuilder, values: ir.Value, replacement: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("ord", values, values), values, replacement)


_register_elementwise(operator.add, 2, ir.IRBuilder.fadd)
_register_elementwise(operator.iadd, 2, ir.IRBuilder.fadd)
_register_elementwise(operator.sub, 2, ir.IRBuilder.fsub)
_register_elementwise(operator.isub, 2, ir.IRBuilder.fsub)
_register_elementwise(operator.mul, 2, ir.IRBuilder.fmul)
_register_elementwise(operator.imul, 2, ir.IRBuilder.fmul)
_register_elementwise(operator.truediv, 2, ir.IRBuilder.fdiv)
_register_elementwise(operations.select_min, 2, _make_select_emitter("<"))
_register_elementwise(operations.select_max, 2, _make_select_emitter(">"))
_register_elementwise(operations.replace_nan, 2, _emit_replace_nan)
_register_elementwise(abs, 1, _make_unary_emitter("fabs"))
_register_elementwise(operations.round_lanes, 1, _make_unary_emitter("rint"))
_register_elementwise(operations.compute_sqrt, 1, _make_unary_emitter("sqrt"))


def _make_reducer(emitter: _Emitter) -> Callable[..., Any]:
    """Create an intrinsic that reduces a vector to a scalar, by repeatedly combining its two halves."""

    def reduce_lanes(_: object, lanes: Lanes) -> _IntrinsicDefinition:
        def generate_code(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
        ) -> ir.Value:
            vector = arguments[0]
            while vector.type.count > 1:
                half_count = vector.type.count // 2
                lower_half = emit_shuffle(builder, vector, vector, range(half_count))
                upper_half = emit_shuffle(builder, vector, vector, range(half_count, 2 * half_count))
                vector = emitter(builder, lower_half, upper_half)
            return builder.extract_element(vector, _INT32(0))

        return lanes.dtype(lanes), generate_code

    return intrinsic(reduce_lanes)


@intrinsic
def _add_product(_: object, total: Lanes, a: Lanes, b: Lanes) -> _IntrinsicDefinition:

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        name = f"llvm.fmuladd.v{total.count}f{total.dtype.bitwidth}"
        return emit_call(builder, name, arguments[0].type, arguments[1], arguments[2], arguments[0])

    return total(total, total, total), generate_code


@intrinsic
def _get_lane_indices(_: object) -> _IntrinsicDefinition:
    vector_type = ir.VectorType(ir.DoubleType(), LANE_COUNT)
    indices = ir.Constant(vector_type, [float(lane) for lane in range(LANE_COUNT)])
    return FLOAT64_LANES(), lambda *_: indices


@intrinsic
def _compute_equality_mask(_: object, a: Lanes, b: Lanes) -> _IntrinsicDefinition:
    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        mask = builder.bitcast(builder.fcmp_ordered("==", *arguments), ir.IntType(LANE_COUNT))
        return builder.zext(mask, ir.IntType(64))

    return types.int64(FLOAT64_LANES, FLOAT64_LANES), generate_code


@intrinsic
def _extract_first_masked_int(_: object, lanes: Lanes, mask: types.Integer) -> _IntrinsicDefinition:
    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        integers = builder.fptosi(arguments[0], ir.VectorType(_INT32, LANE_COUNT))
        lane = builder.cttz(arguments[1], ir.IntType(1)(1))
        return builder.zext(builder.extract_element(integers, lane), ir.IntType(64))

    return types.int64(FLOAT64_LANES, types.int64), generate_code


# The operations that are not listed are implemented by `_register_elementwise`.
_INTRINSICS: dict[object, object] = {
    operations.independent_range: range,
    operations.load_row: _load_row,
    operations.load_word: _load_word,
    operations.store: _store,
    operations.shift_lanes: _shift_lanes,
    operations.prefetch: _prefetch,
    operations.disable_loop_unrolling: _disable_loop_unrolling,
    operations.add_product: _add_product,
    operations.get_lane_indices: _get_lane_indices,
    operations.compute_equality_mask: _compute_equality_mask,
    operations.extract_first_masked_int: _extract_first_masked_int,
    operations.select_if_less: _make_selector("<"),
    operations.select_if_less_equal: _make_selector("<="),
    operations.select_if_equal: _make_selector("=="),
    operations.reduce_sum: _make_reducer(ir.IRBuilder.fadd),
    operations.reduce_max: _make_reducer(_make_select_emitter(">")),
    operations.reduce_min: _make_reducer(_make_select_emitter("<")),
}
