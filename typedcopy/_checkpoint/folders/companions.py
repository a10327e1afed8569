"""Which files beside the weights belong to a model.

People upload DST, and a model's folder often holds secrets, logs and the state of its training. So
a file is copied only if loaders know its name, or if a file that is copied refers to it.
"""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import trying_to
from ..storage.config import CONFIG, MODELOPT_CONFIG
from ..storage.files import OTHER_WEIGHTS, PIPELINE, Files, check_is_file, matches, names_in

_SETTINGS = (
    *(CONFIG, MODELOPT_CONFIG, "generation_config.json", "*processor_config.json"),
    *("configuration.json", "params.json", "open_clip_config.json", "decision.json"),
    *("*model_index.json", "modules.json", "router_config.json", "sentence_*_config.json"),
    "config_sentence_transformers.json",
)
_TOKENIZERS = (
    *("*tokenizer*.json", "*.tokenizer", "tokenizer.model.v[0-9]", "tokenizer.model.v[0-9]m[0-9]"),
    *("special_tokens_map.json", "added_tokens.json", "*vocab*.json", "*vocab*.txt", "merges.txt"),
    *("*token*.model", "*piece*.model", "spm*.model", "*bpe.model", "*.spm", "*.tiktoken"),
    *("tekken.json", "bpe.codes", "*.bpe", "dict.txt", "normalizer.json", "byte_maps.json"),
    *("emoji.json", "word_shape.json", "word_pronunciation.json", "alphabet.json"),
    *("*template*.jinja", "chat_template.json"),
)
_CODE = (
    *("modeling_*.py", "configuration_*.py", "tokenization_*.py", "processing_*.py"),
    *("image_processing_*.py", "video_processing_*.py", "feature_extraction_*.py"),
)
_ENTRY_POINTS = "pipeline.py", "handler.py"  # too common for their imports to be followed
_PAPERS = (
    *("readme", "readme*.md", "readme*.txt", "model?card.md", "modelcard.json", "citation.cff"),
    *("*licen[cs]e", "*licen[cs]e.txt", "*licen[cs]e*.md", "*licen[cs]e*.pdf", "licen[cs]e-*"),
    *("licen[cs]e_model*", "licen[cs]e.model", "copying", "notice", "notice.md", "notice.txt"),
    *("use_policy*", "usage_policy*", ".gitattributes"),
)
# Small weights that are loaded on top of the model, and that config.json does not describe.
_ATTACHMENTS = (
    *("adapter_config.json", "adapter_model.safetensors", "adapter.*.safetensors"),
    *("adapter_model.bin", "mm_projector.bin", "colbert_linear.pt", "sparse_linear.pt"),
    *("spk_dict.pt", "speaker_embeddings_path.json"),
)
_KNOWN = (*_SETTINGS, *_TOKENIZERS, *_CODE, *_ENTRY_POINTS, *_PAPERS, *_ATTACHMENTS)

# Folders that loaders look into, each with the files that belong to the model only in that folder.
_FOLDERS = {
    "*tokenizer": (),
    "scheduler": ("scheduler_config.json",),
    "tokenizer_[0-9]": (),
    "[0-9]_pooling": (),
    "additional_chat_templates": ("*.jinja",),
    "custom_generate": ("*.py", "requirements.txt"),
    "language_model": ("attrs.json", "unigrams.txt", "*.arpa", "*.bin", "*.binary"),
    "speaker_embeddings": ("*.npy",),
}
_PICTURES = "*.png", "*.jpg", "*.jpeg", "*.gif", "*.svg", "*.webp"
_SAFETENSORS = "*.safetensors", "*.safetensors.*.json"
_TRAINING = "optimizer*", "scheduler.*", "scaler.*", "rng_state*", "train*", "checkpoint-*"
_NEVER = (".*", *_TRAINING, *OTHER_WEIGHTS, *_SAFETENSORS)  # even if code names them

_CLASS_IN_JSON = re.compile(r'(?:"|--)(\w+)(?:\.\w+)*\.[A-Z]\w*"')  # "repository--module.Class"
_CLASS_IN_PIPELINE = re.compile(r'\[\s*"(\w+)"')  # ["module", "Class"]
_RELATIVE_IMPORT = re.compile(r"^[ \t]*from \.+(\w[\w.]*| import .*)", re.MULTILINE)
_QUOTED_NAME = re.compile(r"""["'](?:\./)?([\w.-]+)(?=["'])""")
_PATH_IN_MARKDOWN = re.compile(r"""[("'](?:\./)?(\w[\w./-]*)""")

OTHER_FORMAT = "weights in other formats"
NOT_A_SHARD = "not among the model's shards"
LINK = "links to other kinds of file"
UNKNOWN = "not known to be part of the model"


def _text(path: Path) -> str:
    with trying_to("read", path):
        return path.read_text("utf-8", "replace") if path.is_file() else ""


@dataclass
class _References:
    """What the settings, the code and the README of one folder refer to."""

    modules: set[str]  # of Python
    parts: set[str] = field(default_factory=set)  # the folders of sentence-transformers' modules
    quoted: set[str] = field(default_factory=set)  # in code
    paths: set[str] = field(default_factory=set)  # in a README


def _references(folder: Path, names: Collection[str], modules: set[str]) -> _References:
    found = _References(set(modules))
    for name in names:
        if matches(name, (*_SETTINGS, "tokenizer_config.json")):
            found.modules.update(_CLASS_IN_JSON.findall(_text(folder / name)))
        if name == PIPELINE:
            found.modules.update(_CLASS_IN_PIPELINE.findall(_text(folder / name)))
        if name in ("modules.json", "router_config.json"):
            found.parts.update(_QUOTED_NAME.findall(_text(folder / name)))
        if matches(name, ["readme*.md"]):
            found.paths.update(_PATH_IN_MARKDOWN.findall(_text(folder / name)))
    unread = {name for name in names if name.endswith(".py")}
    while wanted := {x for x in unread if matches(x, _CODE) or Path(x).stem in found.modules}:
        unread -= wanted
        for code in (_text(folder / name) for name in wanted):
            found.quoted.update(_QUOTED_NAME.findall(code))
            for imported in _RELATIVE_IMPORT.findall(code):
                found.modules.update(re.findall(r"\w+", imported))
    return found


def _is_honest_link(path: Path) -> bool:
    """Whether a link leads to what its name says, or into a store such as the hub's cache."""
    target = path.resolve()
    is_stored = target.parent.name == "blobs" or re.search(r"[0-9a-f]{30}", target.name)
    return bool(is_stored) or target.name == path.name or matches(target.name, _KNOWN)


def _own_weights(folder: Path) -> tuple[str, ...]:
    """The patterns for the weights of a part that is not cast, which its own config describes."""
    names = names_in(folder)
    if CONFIG not in names:
        return ()
    if any(name.endswith(".safetensors") for name in names):
        return _SAFETENSORS
    return "*pytorch_model*.bin", "*pytorch_model.bin.*.json"


def _reason(name: str) -> str:
    if matches(name, OTHER_WEIGHTS):
        return OTHER_FORMAT
    return NOT_A_SHARD if matches(name, _SAFETENSORS) else UNKNOWN


class Companions:
    """Decides which other files to copy beside the weights. Names are relative to SRC."""

    def __init__(self, root: Path, models: Collection[Files], components: Collection[str]) -> None:
        self.copies: list[str] = []
        self.left_out: dict[str, str] = {}  # why, by name. A folder's name ends in a slash
        self._root = root
        self._rewritten = {path for model in models for path in model.paths}
        self._cast_folders = {folder for path in self._rewritten for folder in path.parents}
        self._components = {root / name for name in components}
        self._pictures: set[Path] = set()
        self._sort(root, _KNOWN, set(), ())

    def _patterns_in(
        self, folder: Path, patterns: tuple[str, ...], references: _References
    ) -> tuple[str, ...] | None:
        """Which files of a subfolder belong to the model, or None if it is not to be entered."""
        name = folder.name
        if folder in self._cast_folders:
            return _KNOWN
        if folder in self._components:
            return (*_KNOWN, "*config.json", *_own_weights(folder))
        for pattern, at_home in _FOLDERS.items():
            if matches(name, [pattern]):
                return (*_KNOWN, *at_home, *_own_weights(folder))
        is_named_by_code = name in references.quoted and not matches(name, _NEVER)
        if name in references.parts or (is_named_by_code and (folder / CONFIG).exists()):
            return (*_KNOWN, *_own_weights(folder))
        if name in references.modules and not folder.is_symlink():
            return ("*.py",)
        if folder.parent.name == "speaker_embeddings":  # which has a folder for each version
            return patterns
        if any(folder in path.parents for path in self._pictures) and not folder.is_symlink():
            return ()
        return None

    def _belongs(self, path: Path, patterns: tuple[str, ...], references: _References) -> bool:
        name = path.name
        if name == "adapter_model.bin" and path.with_suffix(".safetensors").exists():
            return False
        if matches(name, patterns):
            return name == ".gitattributes" or not matches(name, (".*", *_TRAINING))
        if name.endswith(".py"):
            return path.stem in references.modules
        return path in self._pictures or (name in references.quoted and not matches(name, _NEVER))

    def _sort(
        self, folder: Path, patterns: tuple[str, ...], modules: set[str], above: tuple[Path, ...]
    ) -> None:
        names = names_in(folder)
        above = (*above, folder.resolve())
        references = _references(folder, names if patterns else (), modules)
        self._pictures.update(folder / x for x in references.paths if matches(x, _PICTURES))
        for path in (folder / name for name in names):
            name = path.relative_to(self._root).as_posix()
            if path in self._rewritten:
                continue
            if os.path.isdir(path):  # unlike is_dir, this does not raise for a forbidden link
                inner = self._patterns_in(path, patterns, references)
                if inner is None or path.resolve() in above:
                    self.left_out[f"{name}/"] = _reason(f"{path.name}/")
                else:
                    self._sort(path, inner, references.modules, above)
            elif not self._belongs(path, patterns, references):
                self.left_out[name] = _reason(path.name)
            else:
                check_is_file(path)
                if _is_honest_link(path):
                    self.copies.append(name)
                else:
                    self.left_out[name] = LINK
