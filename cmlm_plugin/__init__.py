"""Mask-Predict and MASS for fairseq. Importing the package registers its parts."""

import cmlm_plugin.caller_logging  # first
import cmlm_plugin.criterions.cmlm_loss
import cmlm_plugin.models.architectures
import cmlm_plugin.optim.muon
import cmlm_plugin.optim.trapezoid
import cmlm_plugin.tasks.cmlm
import cmlm_plugin.tasks.mass  # noqa: F401
from cmlm_plugin.errors import UsageError, report_without_traceback
from cmlm_plugin.translator import Draft, Translation, Translator

__all__ = ["Draft", "Translation", "Translator", "UsageError", "load"]

load = Translator

report_without_traceback()
