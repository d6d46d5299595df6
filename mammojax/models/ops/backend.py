"""The choice between the plain operations and their rewrites."""

from collections.abc import Callable
from typing import Any

import jax

# `with plain_operations(True):` traces with `lax` alone: the rewrites' oracle, and portable.
plain_operations = jax.make_user_context(default_value=False)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def use_cpu_rewrites() -> bool:
    return on_cpu() and not plain_operations.value


def stored(x: jax.Array) -> jax.Array:
    """Marks what a CPU would otherwise compute anew for each use, such as a residual sum."""
    return jax.lax.optimization_barrier(x) if use_cpu_rewrites() else x


def compile_network(function: Callable[..., Any], **jit_options: Any) -> Any:
    """`jax.jit` for a function that runs stages.

    XLA's CPU pipeline drops optimization barriers before it fuses, and then computes a pooling
    again for each of its consumers. Its default schedule also keeps more arrays alive at once.
    On a GPU it would compile and time many Triton kernels for each matrix product.
    """
    for_cpu = {
        "xla_disable_hlo_passes": "cse_barrier_expander",
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    }
    options = for_cpu if on_cpu() else {"xla_gpu_enable_triton_gemm": False}
    return jax.jit(function, compiler_options=options, **jit_options)
