"""The rules that turn ATen operators into values and stages. Importing a family's module registers its rules."""

from agent.drafts.ops import (  # noqa: F401
    attention,
    complex_numbers,
    convolution,
    indexing,
    matmul,
    norms,
    pointwise,
    pooling,
    reductions,
    resampling,
    scatters,
    views,
)
