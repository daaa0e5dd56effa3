"""Each primitive's gradient rule. Composed ops need none."""

from tilepad.gradients import (
    batch_norm,
    convolution,
    functions,
    indexing,
    pooling,
    products,
    reductions,
    views,
)
from tilepad.gradients.forward import Rule
from tilepad.primitives.batch_norm import Standardize
from tilepad.primitives.convolution import Convolution
from tilepad.primitives.elementwise import Elementwise
from tilepad.primitives.indexing import ScatterAdd, Take
from tilepad.primitives.matmul import Matmul
from tilepad.primitives.normalization import Normalization
from tilepad.primitives.pad_backward import PadBackward
from tilepad.primitives.phased_convolution import PhasedConvolution
from tilepad.primitives.pool import Pool
from tilepad.primitives.pool_gradient import PoolGradient
from tilepad.primitives.reduction import Reduction
from tilepad.primitives.resampling import Resampling
from tilepad.primitives.scan import Scan
from tilepad.primitives.stencil import Stencil
from tilepad.primitives.weight_gradient import WeightGradient
from tilepad.program import Primitive

RULES: dict[type[Primitive], Rule] = {
    Convolution: convolution.conv_rule,
    Elementwise: functions.elementwise_rule,
    Matmul: products.matmul_rule,
    Normalization: reductions.normalization_rule,
    PadBackward: views.pad_backward_rule,
    Pool: pooling.pool_rule,
    PoolGradient: pooling.pool_gradient_rule,
    PhasedConvolution: convolution.phased_rule,
    Reduction: reductions.reduction_rule,
    Resampling: indexing.resampling_rule,
    Scan: reductions.scan_rule,
    ScatterAdd: indexing.scatter_add_rule,
    Standardize: batch_norm.standardize_rule,
    Stencil: products.stencil_rule,
    Take: indexing.take_rule,
    WeightGradient: convolution.weight_gradient_rule,
}
"""Copies and streams only pass gradients on."""
