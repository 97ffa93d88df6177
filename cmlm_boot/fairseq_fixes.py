"""Every repair of fairseq 0.12.2, applied in memory. Its files are never edited.

A fix is a context manager around the execution of the fairseq module that it names.
"""

import dataclasses
import functools
import gc
import importlib
import logging
import os
import shutil
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

Fix = Callable[[Any], Iterator[None]]
FIXES: dict[str, Callable[[ModuleType], AbstractContextManager[None]]] = {}
PLUGIN = "cmlm_plugin"


class RepairingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        with FIXES[self.name](module):
            super().exec_module(module)


def find_repaired(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    spec = PathFinder.find_spec(name, path) if name in FIXES else None
    if spec is not None and spec.origin is not None:
        spec.loader = RepairingLoader(name, spec.origin)
    return spec


def repairs(*modules: str) -> Callable[[Fix], Fix]:
    def register(fix: Fix) -> Fix:
        FIXES.update(dict.fromkeys(modules, contextmanager(fix)))
        return fix

    return register


@repairs("fairseq.dataclass.configs", "fairseq.models.transformer.transformer_config")
def allow_dataclass_defaults(module: Any) -> Iterator[None]:
    """Python 3.11+ refuses unhashable defaults, and these configs have configs as defaults."""
    stock = dataclasses.dataclass

    def hashable_dataclass(cls: Any) -> Any:
        cls = stock(cls)
        cls.__hash__ = object.__hash__
        return cls

    # Other libraries load inside this window; they keep the real decorator's behaviour.
    def dataclass(cls: Any = None, /, **options: Any) -> Any:
        if cls is not None and cls.__module__ == module.__name__:
            return hashable_dataclass(cls)
        return stock(cls, **options)

    dataclasses.dataclass = dataclass
    try:
        yield
    finally:
        dataclasses.dataclass = stock


@repairs("fairseq.models.model_utils")
def skip_torchscript(module: Any) -> Iterator[None]:
    """Its helpers are decorated with torch.jit.script, which torch 2.16 lacks. They run without."""
    import torch

    stock = getattr(torch.jit, "script", None)
    torch.jit.script = lambda function: function  # type: ignore[assignment]
    try:
        yield
    finally:
        if stock is None:
            del torch.jit.script
        else:
            torch.jit.script = stock


@repairs("fairseq.modules.transformer_layer")
def disable_encoder_fast_path(module: Any) -> Iterator[None]:
    """The stock encoder's evaluation shortcut calls a torch kernel whose signature has changed."""
    yield
    module.TransformerEncoderLayerBase.can_use_fastpath = property(
        lambda self: False, lambda self, value: None
    )


@repairs("fairseq.dataclass.initialize")
def allow_stock_checkpoints(module: Any) -> Iterator[None]:
    """torch.load admits only listed classes. Stock models save a Namespace and numpy counts."""
    import numpy as np
    import torch

    rebuild_array: Any = np.empty(0).__reduce__()[0]
    array_parts = [
        rebuild_array,
        np.ndarray,
        np.dtype,
        np.dtypes.Int64DType,
        np.dtypes.Float64DType,
    ]
    torch.serialization.add_safe_globals([Namespace, *array_parts])
    yield


@contextmanager
def _replacing(path: str) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on the disk."""
    draft = Path(path + ".tmp")
    try:
        with draft.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
    except (OSError, RuntimeError) as error:  # torch turns a failed write into the second
        draft.unlink(missing_ok=True)
        cause = error if isinstance(error, OSError) else error.__context__ or error
        raise SystemExit(f"error: {path} was not saved ({cause}). Earlier ones are kept.") from None
    draft.replace(path)


@repairs("fairseq.checkpoint_utils")
def save_checkpoints_safely(module: Any) -> Iterator[None]:
    """checkpoint_last.pt is copied over the previous one, so a kill would leave neither.

    A failed save is also tried again at the end of the half-written file.
    """
    yield
    import torch
    from fairseq import file_io

    stock_copy, stock_save = file_io.PathManager.copy, module.torch_persistent_save

    # With iopath installed, a path may be a URL and a save may be asynchronous.
    def copy(src_path: str, dst_path: str, overwrite: bool = False) -> bool:
        if "://" in dst_path:
            return stock_copy(src_path, dst_path, overwrite)
        with _replacing(dst_path) as copied, Path(src_path).open("rb") as original:
            shutil.copyfileobj(original, copied)
        return True

    def save(state: Any, filename: Any, async_write: bool = False) -> None:
        if async_write or "://" in str(filename):
            stock_save(state, filename, async_write)
        else:
            with _replacing(str(filename)) as stream:
                torch.save(state, stream)

    file_io.PathManager.copy, module.torch_persistent_save = staticmethod(copy), save


@repairs("fairseq.trainer")
def let_tasks_check_checkpoints(module: Any) -> Iterator[None]:
    """No hook shows a task the file that training starts from, or that there is no such file.

    A finished run that is started again would also make one update more.
    """
    yield
    stock = module.Trainer.load_checkpoint

    @functools.wraps(stock)
    def load_checkpoint(
        self: Any, filename: str, reset_optimizer: bool = False, *rest: Any, **options: Any
    ) -> Any:
        ours = hasattr(self.task, "check_start")
        if ours and self.is_data_parallel_master:
            self.task.check_start(filename, self.cfg, resuming=not reset_optimizer)
        state = stock(self, filename, reset_optimizer, *rest, **options)
        if ours and 0 < self.cfg.optimization.max_update <= self.get_num_updates():
            module.logger.info(f"done training: {filename} has reached --max-update")
            raise SystemExit(0)
        return state

    module.Trainer.load_checkpoint = load_checkpoint


@repairs("fairseq_cli.generate", "fairseq_cli.interactive", "fairseq_cli.validate")
def let_the_plugin_prepare_commands(module: Any) -> Iterator[None]:
    """No hook sees --path before it is unpickled, or fairseq-interactive's input as bytes."""
    yield
    stock = module.main

    @functools.wraps(stock)
    def main(cfg: Any, *rest: Any, **options: Any) -> Any:
        if PLUGIN in sys.modules:
            cfg = module.convert_namespace_to_omegaconf(cfg) if isinstance(cfg, Namespace) else cfg
            importlib.import_module(f"{PLUGIN}.tasks.commands").prepare(module, cfg)
        return stock(cfg, *rest, **options)

    module.main = main


@repairs("fairseq.distributed.utils")
def run_several_processes(module: Any) -> Iterator[None]:
    """Rank 0 sends the others its checkpoint with objects in it that `weights_only` refuses.

    With no GPU, fairseq spawns no process and reports success. And it never ends gloo's threads,
    which abort the process if they free a tensor while Python exits.
    """
    yield
    import torch

    stock, stock_rank = module.call_main, module.distributed_main

    @functools.wraps(stock_rank)
    def distributed_main(*arguments: Any) -> None:
        # Imported later, by the optimizer, it would keep the first group as a default argument.
        importlib.import_module("torch.distributed.nn")
        try:
            stock_rank(*arguments)
        except SystemExit as stop:
            if stop.code:  # the other ranks may never answer
                raise
        # The threads end with the last reference to their group, and the trainer holds one.
        gc.collect()
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
        vars(module.get_global_group).pop("_global_group", None)

    def broadcast(obj: Any, src_rank: int, group: Any, dist_device: Any) -> Any:
        box = [obj]  # from a rank of the same run, and never from a file
        torch.distributed.broadcast_object_list(box, src_rank, group, dist_device)
        return box[0]

    @functools.wraps(stock)
    def call_main(cfg: Any, main: Any, **options: Any) -> None:
        asked = cfg.distributed_training
        several = asked.distributed_init_method or asked.distributed_world_size > 1
        started = asked.distributed_no_spawn or "RANK" in os.environ or asked.distributed_port > 0
        if several and not (started or cfg.common.tpu or torch.cuda.device_count()):
            raise SystemExit("error: without a GPU, start several processes with torchrun.")
        stock(cfg, main, **options)

    module._broadcast_object_slow, module.call_main = broadcast, call_main
    module.distributed_main = distributed_main


@repairs("fairseq.models.distributed_fairseq_model")
def allow_ddp_on_cpus(module: Any) -> Iterator[None]:
    """The default --ddp-backend names a GPU even for a model on the CPU."""
    yield
    stock = module.DistributedDataParallel

    def wrap(**options: Any) -> Any:
        on_cpu = next(options["module"].parameters()).is_cpu
        return stock(**options | dict.fromkeys(["device_ids", "output_device"] * on_cpu))

    module.DistributedDataParallel = wrap


@repairs("fairseq.utils")
def find_plugin_by_name(module: Any) -> Iterator[None]:
    """`--user-dir` is a path, which misses an editable install or another site-packages."""
    yield
    stock = module.import_user_module

    @functools.wraps(stock)
    def import_user_module(args: Any) -> None:
        named = os.path.normpath(getattr(args, "user_dir", None) or ".") == PLUGIN
        if named and not Path(PLUGIN, "__init__.py").exists():
            importlib.import_module(PLUGIN)
        else:
            stock(args)

    # The stock function keeps its memo on whatever its own name refers to.
    module.import_user_module = import_user_module


@repairs("fairseq.tasks.text_to_speech")
def drop_tensorboardx_advice(module: Any) -> Iterator[None]:
    """A speech task asks every command for tensorboardX. `--tensorboard-logdir` has its own say."""
    logging.getLogger(module.__name__).addFilter(
        lambda record: "install tensorboardX" not in record.getMessage()
    )
    yield


# Warnings about fairseq's code, on which no user can act: (message, module that is blamed).
NOISE = [
    (r"hydra\.experimental\.\w+\(\) is no longer experimental", r"hydra\."),
    (r"\s*The version_base parameter is not specified", r"(hydra|fairseq)\."),
    (r"In '[\w/]+': Usage of deprecated keyword in package header", r"hydra\."),
    (r"\s*'[\w/]+' is validated against ConfigStore schema", ""),
    (r"\s*The strict flag in the compose API is deprecated", r"hydra\."),
    (r"'pin_memory' argument is set as true but no accelerator", r"torch\."),
    (r"`torch\.cuda\.amp\.\w+\(args\.\.\.\)` is deprecated", r"fairseq\."),
    (r"`broadcast_buffers` is deprecated", r"cmlm_boot\."),
    (r".*invalid escape sequence", r".*fairseq.models.wav2vec"),  # blamed by its path
]


@repairs("fairseq.dataclass.utils")
def silence_known_warnings(module: Any) -> Iterator[None]:
    yield
    for message, blamed in NOISE:
        warnings.filterwarnings("ignore", message, module=blamed)
