"""Mask-Predict and MASS for fairseq. Importing the package registers its parts."""

import cmlm_plugin.criterions.cmlm_loss
import cmlm_plugin.models.architectures
import cmlm_plugin.optim.muon
import cmlm_plugin.optim.trapezoid
import cmlm_plugin.tasks.cmlm
import cmlm_plugin.tasks.mass  # noqa: F401
from cmlm_plugin.errors import report_without_traceback

report_without_traceback()
