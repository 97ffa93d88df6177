"""Opening a teacher: one of our translators, or a stock fairseq model."""

from argparse import Namespace
from pathlib import Path

from fairseq import checkpoint_utils
from fairseq.data import Dictionary
from fairseq.data.data_utils import infer_language_pair
from fairseq.models import FairseqEncoderDecoderModel
from fairseq.tasks.translation import TranslationConfig, TranslationTask
from fairseq.utils import split_paths

from cmlm_plugin.checkpoints.loading import read_checkpoint
from cmlm_plugin.checkpoints.model_folder import build_model
from cmlm_plugin.decoding.batching import BatchDecoder
from cmlm_plugin.decoding.options import STOCK_DEFAULTS
from cmlm_plugin.errors import UsageError
from cmlm_plugin.folders import dictionary_file
from cmlm_plugin.models.stamp import PREFIX


def open_teacher(
    path: Path, data: Path, languages: tuple[str, str], *, beam: int, precision: str, device: str
) -> BatchDecoder:
    """A checkpoint that translates between the dictionaries in `data`."""
    checkpoint = read_checkpoint(path)
    source, target = languages
    if PREFIX + "format" in checkpoint["model"]:
        if checkpoint["cfg"]["task"]["_name"] != "cmlm":
            raise UsageError(f"{path} is only pre-trained. Fine-tune it first.")
        task, model = build_model(checkpoint, data, source_lang=source, target_lang=target)
        generator = task.build_generator([model], Namespace(beam=beam))
        model.to(device).freeze(precision)
        return BatchDecoder(task, model, generator, beam, device)

    if precision != "fp32":
        raise UsageError("--decode-precision needs one of the plugin's models. Drop it.")
    task = TranslationTask.setup_task(
        TranslationConfig(data=str(data), source_lang=source, target_lang=target)
    )
    _check_stock(checkpoint, path, task, data)
    (stock,), _ = checkpoint_utils.load_model_ensemble([str(path)], task=task)
    if not isinstance(stock, FairseqEncoderDecoderModel) or hasattr(stock, "allow_length_beam"):
        raise UsageError(f"{path} is not a left-to-right translator. Give a Transformer.")
    limits = Namespace(beam=beam, max_len_a=2, max_len_b=STOCK_DEFAULTS["max_len_b"])
    generator = task.build_generator([stock.to(device).eval()], limits)
    return BatchDecoder(task, stock, generator, beam, device)


def _check_stock(checkpoint: dict, path: Path, task: TranslationTask, data: Path) -> None:
    """A stock checkpoint holds no dictionary, so compare with the ones that it points to."""
    saved = checkpoint.get("args") or checkpoint["cfg"]["task"]
    saved = saved if isinstance(saved, dict) else vars(saved)
    languages = task.cfg.source_lang, task.cfg.target_lang
    folders = split_paths(saved["data"]) if isinstance(saved["data"], str) else saved["data"]
    its_data = Path(folders[0])
    taught = saved.get("source_lang"), saved.get("target_lang")
    if None in taught and its_data.is_dir():
        taught = infer_language_pair(its_data)
    if tuple(taught) == languages[::-1]:
        raise UsageError(f"{path} translates {languages[1]} to {languages[0]}. Swap -s and -t.")
    for language, dictionary in zip(languages, (task.src_dict, task.tgt_dict), strict=True):
        name = dictionary_file(language)
        places = [path.parent / name, its_data / name]
        own = next((place for place in places if place.exists()), None)
        if own is None:
            raise UsageError(f"the teacher's {name} was not found. Copy it beside {path}.")
        if Dictionary.load(str(own)) != dictionary:
            raise UsageError(f"{data / name} differs from the teacher's {own}. Binarise with that.")
