"""The decoders under test. Each is set up as its own command line would, and works on ids."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils, options, tasks
from fairseq.data.data_utils import collate_tokens
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

import cmlm_plugin  # noqa: F401  (registers the task)

PAD, EOS = 1, 2
Sentences = list[list[int]]


@dataclass(frozen=True)
class System:
    engine: str  # a key of ENGINES
    checkpoint: Path
    precision: str = "fp32"
    passes: int = 0  # 0 for left-to-right
    beam: int = 1
    flags: str = ""
    remark: str = ""
    replicas: int = 1  # CTranslate2 can divide its threads, and each batch, among several

    @property
    def name(self) -> str:
        search = f"beam {self.beam}" if self.beam > 1 else "greedy"
        search = f"T={self.passes} l={self.beam}" if self.passes else search
        return f"{self.engine} {self.precision}, {search} {self.remark}".strip()


class Fairseq:
    """fairseq's left-to-right Transformer."""

    def flags(self, system: System) -> str:
        return f"--task translation --beam {system.beam}"

    def __init__(self, system: System, data: Path, device: str) -> None:
        flags = [str(data), *self.flags(system).split(), *system.flags.split()]
        args = options.parse_args_and_arch(options.get_generation_parser(), flags)
        cfg = convert_namespace_to_omegaconf(args)
        self.task, self.device = tasks.setup_task(cfg.task), device
        path = str(system.checkpoint)
        (self.model,), _ = checkpoint_utils.load_model_ensemble([path], task=self.task)
        self.model.to(device, torch.float16 if system.precision == "fp16" else torch.float32)
        self.model.prepare_for_inference_(cfg)
        self.generator = self.task.build_generator([self.model], cfg.generation)

    def force_length(self, tokens: int) -> None:
        """Make the next outputs this long, with their EOS."""
        self.generator.min_len = self.generator.max_len_b = tokens - 1

    def translate(self, sources: Sentences) -> Sentences:
        rows = [torch.tensor(source) for source in sources]
        inputs = {
            "src_tokens": collate_tokens(rows, PAD, left_pad=True).to(self.device),
            "src_lengths": torch.tensor([len(row) for row in rows], device=self.device),
        }
        found = self.task.inference_step(self.generator, [self.model], {"net_input": inputs})
        return [best["tokens"].tolist() for best, *_ in found]


class StockCMLM(Fairseq):
    def flags(self, system: System) -> str:
        # It makes one pass more than it is asked for, and its early exit can return masks.
        return (
            f"--task translation_lev --iter-decode-max-iter {system.passes - 1} "
            f"--iter-decode-force-max-iter --iter-decode-with-beam {system.beam}"
        )

    def force_length(self, tokens: int) -> None:
        self.model.decoder.forward_length_prediction = lambda scores, *_, **__: torch.full(
            scores.shape[:1], tokens, device=self.device
        )


class Ours(Fairseq):
    favour: torch.Tensor | None = None

    def flags(self, system: System) -> str:
        precision = "" if system.precision == "fp16" else f"--decode-precision {system.precision}"
        passes = f"--iter-decode-max-iter {system.passes}" if system.passes else ""
        return f"--task cmlm {passes} --beam {system.beam} {precision}"

    def force_length(self, tokens: int) -> None:
        """The candidates are the stock CMLM's: this length, one less, one more, and so on."""
        lengths = torch.arange(self.model.max_positions()[1] + 1, device=self.device)
        if self.favour is None:
            self.favour = torch.empty(len(lengths), device=self.device)
            head = self.model.encoder.length_head
            head.register_forward_hook(lambda _, __, scores: self.favour.expand_as(scores))
        self.favour.copy_(-(lengths - tokens + 0.25).abs())  # in place, for CUDA graphs


class CTranslate2:
    def __init__(self, system: System, data: Path, device: str) -> None:
        import ctranslate2

        self.engine = ctranslate2.Translator(
            str(system.checkpoint),
            compute_type=system.precision,
            inter_threads=system.replicas,
            intra_threads=torch.get_num_threads() // system.replicas,
        )
        self.dictionary = tasks.FairseqTask.load_dictionary(str(data / "dict.en.txt"))
        self.replicas = system.replicas
        self.options: dict[str, Any] = {"beam_size": system.beam}

    def force_length(self, tokens: int) -> None:
        # Its limits count steps, so it runs as many as fairseq does with the EOS.
        self.options |= {"min_decoding_length": tokens, "max_decoding_length": tokens}

    def translate(self, sources: Sentences) -> Sentences:
        pieces = [[self.dictionary[index] for index in source[:-1]] for source in sources]
        share = -(-len(sources) // self.replicas)
        found = self.engine.translate_batch(pieces, max_batch_size=share, **self.options)
        return [[self.dictionary.index(piece) for piece in one.hypotheses[0]] for one in found]


ENGINES: dict[str, Any] = {
    "ours": Ours,
    "stock CMLM": StockCMLM,
    "fairseq": Fairseq,
    "CTranslate2": CTranslate2,
}


def ctranslate2_systems(checkpoint: Path, data: Path) -> list[System]:
    """Beam 5 and greedy, in both ways of using the threads. The report keeps the faster way."""
    from ctranslate2.converters import FairseqConverter

    converted = checkpoint.with_name("ctranslate2")
    if not (converted / "model.bin").exists():
        FairseqConverter(str(checkpoint), str(data)).convert(str(converted), force=True)
    return [
        System("CTranslate2", converted, "int8", beam=beam, replicas=replicas)
        for beam in (5, 1)
        for replicas in sorted({1, torch.get_num_threads()})
    ]
