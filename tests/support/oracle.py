"""Whether a TPU takes a model, asked of TensorFlow and of the TPU compiler with none of tpuline's code.

As a program it prints the ops in the TPU's kernel registry (`kernels`), or answers one compilation a line (`compile`).
"""

import json
import os
import subprocess
import sys
from contextlib import suppress

LIBTPU = {
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_LOG_DIR": "disabled",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
    "JAX_PLATFORMS": "cpu",
}


class Oracle:
    def __init__(self, tpu_vm_python, variables):
        command = [tpu_vm_python, "-P", __file__, "kernels"]
        self.kernels = set(json.loads(subprocess.check_output(command, env=variables | {"TPU_SKIP_MDS_QUERY": "1"})))
        self.compiler = None

    def objection(self, model, x, y, generation):
        """Who says no to Keras's own training step: "tracing", "registry", "lowering" or "compiler"; else None."""
        import keras
        import tensorflow as tf

        specs = keras.tree.flatten((x, y))
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)

        @tf.function(jit_compile=True, autograph=False)
        def step(*tensors):
            return model.train_step(keras.tree.pack_sequence_as((x, y), tensors))

        try:
            graph = step.get_concrete_function(*specs).graph.as_graph_def()
        except (TypeError, ValueError, AttributeError, RuntimeError):
            return "tracing"
        nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
        if {node.op for node in nodes} - self.kernels - {"Placeholder"}:
            return "registry"
        try:
            program = step.experimental_get_compiler_ir(*specs)(stage="hlo_serialized")
        except (ValueError, tf.errors.OpError):
            return "lowering"
        return None if self.compiles(program, generation) else "compiler"

    def compiles(self, program, generation):
        if self.compiler is None:
            self.compiler = subprocess.Popen(
                [sys.executable, "-P", __file__, "compile"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=os.environ | LIBTPU,
            )
        print(generation, program.hex(), file=self.compiler.stdin, flush=True)
        if not (answer := self.compiler.stdout.readline()):
            self.close()
        return answer == "yes\n"

    def close(self):
        if self.compiler:
            self.compiler.communicate()
            self.compiler = None


def print_kernels():
    import tensorflow as tf
    from tensorflow.python.framework import kernels

    with suppress(ValueError):  # XLA registers its kernels when it is first wanted, even if it then finds no device.
        tf.function(lambda x: x + 1, jit_compile=True).experimental_get_compiler_ir(tf.TensorSpec([]))("hlo")
    registered = kernels.get_all_registered_kernels().kernel
    print(json.dumps([each.op for each in registered if each.device_type == "XLA_TPU_JIT"]))


def serve_compilations():
    import numpy as np
    from jax._src import compiler
    from jax._src.interpreters import mlir
    from jax._src.lib import _jax, xla_client
    from jax._src.lib.mlir import ir
    from jax.experimental import topologies

    for line in sys.stdin:
        generation, program = line.split()
        joined = generation in ("v4", "v5p")
        shape, chips = ("2x2x1", "megacore") if joined else ("2x2", "default")
        device = topologies.get_topology_desc(f"{generation}:{shape}", "tpu", chip_config_name=chips).devices[0]
        options = compiler.get_compile_options(1, 1, np.array([[device.id]]))
        try:
            with mlir.make_ir_context():
                text = str(ir.Module.parse(_jax.mlir.hlo_to_stablehlo(bytes.fromhex(program))))
                # libtpu has no such op. A conversion to the same type is the same identity.
                module = ir.Module.parse(text.replace("mhlo.copy", "stablehlo.convert"))
                device.client.compile(module, xla_client.DeviceList((device,)), options)
        except _jax.JaxRuntimeError:
            print("no", flush=True)
        else:
            print("yes", flush=True)


if __name__ == "__main__":
    {"kernels": print_kernels, "compile": serve_compilations}[sys.argv[1]]()
