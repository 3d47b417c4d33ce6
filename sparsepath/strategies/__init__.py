"""One small frozen class for each strategy: parameters, their ranges, and a pure transform."""

from sparsepath.strategies.base import (
    REGISTRY,
    Choices,
    Context,
    MisfitError,
    Move,
    PlanError,
    Stage,
    Strategy,
    one_of,
    real,
    register,
    unregister,
    whole,
)
from sparsepath.strategies.blocks import BlockNnz, BlockRows, BlockSplit, PadRows
from sparsepath.strategies.columns import (
    DenseBlocks,
    DiagonalSteps,
    NarrowColumns,
    RowRuns,
    SharedColumns,
)
from sparsepath.strategies.encoding import ValueEncoding
from sparsepath.strategies.execution import AlternateSweeps, CpuExecution, CudaExecution
from sparsepath.strategies.exponents import ShortExponents
from sparsepath.strategies.panels import ColumnPanels
from sparsepath.strategies.partition import Band, Trunk
from sparsepath.strategies.symmetry import SymmetricHalf
from sparsepath.strategies.threads import (
    SortThreads,
    ThreadNnz,
    ThreadRow,
    ThreadSplit,
    WarpLanes,
    WarpRows,
    WarpSplit,
)
from sparsepath.strategies.trunk import BandRows, Compress, Input, Renumber, SortRows
from sparsepath.strategies.values import ConstantValues, DictionaryValues, NarrowValues, StepValues
from sparsepath.strategies.warps import FillWarps
from sparsepath.system.device import Device

__all__ = [
    "REGISTRY",
    "AlternateSweeps",
    "Band",
    "BandRows",
    "BlockNnz",
    "BlockRows",
    "BlockSplit",
    "Choices",
    "ColumnPanels",
    "Compress",
    "ConstantValues",
    "Context",
    "CpuExecution",
    "CudaExecution",
    "DenseBlocks",
    "Device",
    "DiagonalSteps",
    "DictionaryValues",
    "FillWarps",
    "Input",
    "MisfitError",
    "Move",
    "NarrowColumns",
    "NarrowValues",
    "PadRows",
    "PlanError",
    "Renumber",
    "RowRuns",
    "SharedColumns",
    "ShortExponents",
    "SortRows",
    "SortThreads",
    "Stage",
    "StepValues",
    "Strategy",
    "SymmetricHalf",
    "ThreadNnz",
    "ThreadRow",
    "ThreadSplit",
    "Trunk",
    "ValueEncoding",
    "WarpLanes",
    "WarpRows",
    "WarpSplit",
    "one_of",
    "real",
    "register",
    "unregister",
    "whole",
]
