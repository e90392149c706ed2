"""Makes a JAX function of a step that either engine has lowered, so that one call compiles it for any devices."""

import re
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.extend.mlir import hlo_to_stablehlo, ir
from jax.extend.mlir.dialects import func, sdy, stablehlo
from jax.interpreters import mlir
from jax.sharding import Mesh, NamedSharding, PartitionSpec

TYPES = {"i1": "bool", "bf16": "bfloat16", "complex<f32>": "complex64", "complex<f64>": "complex128"}
KINDS = {"f": "float", "i": "int", "ui": "uint"}


def as_stablehlo(program: bytes | str) -> str:
    """TensorFlow gives an HloModuleProto, and leaves identity copies in it, which libtpu refuses."""
    if isinstance(program, str):
        return program
    with mlir.make_ir_context():
        text = ir.Module.parse(hlo_to_stablehlo(program)).operation.get_asm(enable_debug_info=True)
    return text.replace("= mhlo.copy ", "= stablehlo.convert ")


def device_count(text: str) -> int:
    return int(found[1]) if (found := re.search(r"mhlo\.num_partitions = (\d+)", text)) else 1


def lowered_for(text: str, devices: Sequence[jax.Device]) -> jax.stages.Lowered:
    on_cpu = devices[0].platform == "cpu"
    if on_cpu:  # It would widen bfloat16 to 32 bits. float16 takes the same room, and is left as it is.
        text = re.sub(r"(?<=[x<])bf16>", "f16>", text)
    with mlir.make_ir_context():
        module = ir.Module.parse(text)
        main = ir.SymbolTable(module.operation)["main"]
        mesh = Mesh(devices, re.findall(r'sdy\.mesh @mesh = <\["(\w+)"', text) or ["replicas"])
        arguments = _tensors(main.type.inputs, _attributes(main, "arg_attrs"), mesh)
        results = _tensors(main.type.results, _attributes(main, "res_attrs"), mesh)
        donated = _donated(text, main)

    def call(context: mlir.LoweringRuleContext, *operands: ir.Value) -> Sequence[ir.Value]:
        callee, caller = ir.Module.parse(text), context.module_context
        signature = ir.SymbolTable(callee.operation)["main"].type
        if on_cpu:
            _keep_gradients_split(callee, signature.inputs)
        name = mlir.merge_mlir_modules(caller.module, "step", callee, caller.symbol_table)
        return func.CallOp(signature.results, name, operands).results

    step = Primitive("step")
    step.multiple_results = True
    step.def_abstract_eval(lambda *_: [jax.core.ShapedArray(each.shape, each.dtype) for each in results])
    mlir.register_lowering(step, call)
    shardings = [each.sharding for each in results]
    with jax.enable_x64():
        return jax.jit(step.bind, out_shardings=shardings, donate_argnums=donated, keep_unused=True).lower(*arguments)


def _attributes(function: func.FuncOp, name: str) -> dict[int, Any]:
    return dict(enumerate(function.attributes[name])) if name in function.attributes else {}


def _tensors(types: Sequence[Any], attributes: dict[int, Any], mesh: Mesh) -> list[jax.ShapeDtypeStruct]:
    def sharding(own: Any) -> NamedSharding:
        axes = sdy.TensorShardingAttr(own["sdy.sharding"]).dimension_shardings if "sdy.sharding" in own else []
        split = (mesh.axis_names[0] if sdy.DimensionShardingAttr(axis).axes else None for axis in axes)
        return NamedSharding(mesh, PartitionSpec(*split))

    return [
        jax.ShapeDtypeStruct(each.shape, _dtype(str(each.element_type)), sharding=sharding(attributes.get(place, {})))
        for place, each in enumerate(types)
    ]


def _dtype(name: str) -> Any:
    return jnp.dtype(TYPES.get(name) or re.sub(r"^\D+", lambda kind: KINDS[kind[0]], name))


def _donated(text: str, main: func.FuncOp) -> list[int]:
    """The arguments whose memory a result takes over. TensorFlow lists them on the module, and JAX marks each."""
    listed = re.findall(r"parameter_number = (\d+) : i64", text)
    marked = (place for place, own in _attributes(main, "arg_attrs").items() if "tf.aliasing_output" in own)
    return [*map(int, listed), *marked]


def _keep_gradients_split(module: ir.Module, arguments: Sequence[ir.Type]) -> None:
    """A TPU sums and splits a gradient in one exchange. A CPU sums it, and would keep it whole up to its last use."""
    like_weights = set(arguments)

    def visit(op: ir.Operation) -> ir.WalkResult:
        if op.name == "sdy.sharding_constraint" and op.result.type in like_weights:
            with ir.InsertionPoint.after(op):
                barrier = stablehlo.OptimizationBarrierOp([op.result], loc=op.location)
            op.result.replace_all_uses_except(barrier.results[0], barrier.operation)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
