"""Side-channel leakage detection, statistical power and full-key guessing entropy."""

from ._analyses import Analysis, Attack, Cpa, Detector, Snr, TTest
from ._capture import Capture, CaptureArray, open_capture
from ._commands import (
    attack,
    cmi_test,
    detect,
    devices,
    evaluate,
    guessing_entropy,
    info,
    key_rank,
    merge,
    plan,
    report,
    run,
    simulate,
    snr,
)
from ._graph import FactorGraph
from ._models import Information, Lda, LdaModel, Rlda, information
from ._native import ffi as _ffi
from ._native import lib as _lib
from ._preprocessing import Preprocessed, preprocess
from ._result import LeakgaugeWarning, Result
from ._results import (
    AttackResult,
    DetectResult,
    DevicesResult,
    EvaluateResult,
    GeResult,
    InfoResult,
    PlanResult,
    RankResult,
    ReportResult,
    SimulateResult,
    SnrResult,
)

__version__: str = _ffi.string(_lib.lg_version()).decode()

__all__ = [
    "Analysis",
    "Attack",
    "AttackResult",
    "Capture",
    "CaptureArray",
    "Cpa",
    "DetectResult",
    "Detector",
    "DevicesResult",
    "EvaluateResult",
    "FactorGraph",
    "GeResult",
    "InfoResult",
    "Information",
    "Lda",
    "LdaModel",
    "LeakgaugeWarning",
    "PlanResult",
    "Preprocessed",
    "RankResult",
    "ReportResult",
    "Result",
    "Rlda",
    "SimulateResult",
    "Snr",
    "SnrResult",
    "TTest",
    "attack",
    "cmi_test",
    "detect",
    "devices",
    "evaluate",
    "guessing_entropy",
    "info",
    "information",
    "key_rank",
    "merge",
    "open_capture",
    "plan",
    "preprocess",
    "report",
    "run",
    "simulate",
    "snr",
]
