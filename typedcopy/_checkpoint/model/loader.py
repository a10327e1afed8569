"""transformers' loader, run on the meta device. No other module imports transformers."""

import io
import logging
import os
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr
from copy import deepcopy
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
import transformers
from transformers import core_model_loading
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.models.auto import modeling_auto
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer
from transformers.quantizers.quantizers_utils import should_convert_module

from ..storage.config import Json
from ..storage.shards import Spec
from . import layers
from .architecture import Fault

Model = Any  # a PreTrainedModel

VERSION: str = transformers.__version__
MISSING, UNEXPECTED = "misses", "ignores"
MISSHAPEN, UNREADABLE = "expects another shape for", "cannot assemble"

# A config may name kernels, which transformers would download and run.
_KERNEL_KEYS = re.compile(r"_?(attn|experts)_implementation(_internal)?")


@dataclass(frozen=True)
class Loaded:
    model: Model
    faults: frozenset[Fault]


class LoadError(Exception):
    """The loader raised. The text is the start of what it said."""


@dataclass(frozen=True)
class Route:
    """Where the loader puts a tensor."""

    key: str
    pattern: str | None  # of the converter that joins, splits or transposes it on the way


def classes(config: Json) -> list[Any]:
    """The class that `config` names, or else all that transformers has for its model_type."""
    model_type = config["model_type"]
    if model_type not in transformers.CONFIG_MAPPING:
        return []

    kind = transformers.CONFIG_MAPPING[model_type]
    tables = (x for name, x in vars(modeling_auto).items() if name.endswith("_MAPPING_NAMES"))
    entries = (table[model_type] for table in tables if model_type in table)
    automatic = list(dict.fromkeys(x if isinstance(x, str) else x[0] for x in entries))

    def fitting(names: Iterable[object]) -> Iterator[Any]:
        for name in names:
            with _isolated():
                cls = getattr(transformers, str(name), None)
            if not (isinstance(cls, type) and issubclass(cls, transformers.PreTrainedModel)):
                continue
            # Some types borrow the classes of another, as EXAONE does those of Llama.
            own = getattr(cls, "config_class", None)
            if own is kind or (name in automatic and own not in kind.sub_configs.values()):
                yield cls

    named = config.get("architectures")
    if isinstance(named, list) and (first := next(fitting(named), None)):
        return [first]
    return list(fitting(automatic))


@contextmanager
def _isolated() -> Iterator[None]:
    """Keeps the loader silent, off the network, on one thread, and unaware of other ranks."""
    with ExitStack() as stack:
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.CRITICAL)
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        stack.enter_context(redirect_stderr(io.StringIO()))  # for the progress bars
        stack.enter_context(patch("huggingface_hub.constants.HF_HUB_OFFLINE", True))
        stack.enter_context(patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1"))
        stack.enter_context(patch("torch.distributed.is_initialized", lambda: False))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        yield


def _without_kernels(config: Json) -> Json:
    return {
        key: _without_kernels(value) if isinstance(value, dict) else deepcopy(value)
        for key, value in config.items()
        if not _KERNEL_KEYS.fullmatch(key)
    }


def _parsed(config: Json) -> Any:
    """As `from_pretrained` reads a config.json, in which an infinity is written as an object."""
    kind = transformers.CONFIG_MAPPING[config["model_type"]]
    return kind.from_dict(kind._decode_special_floats(_without_kernels(config)))


def _numberless(name: str) -> str:
    return re.sub(r"\.\d+(?=\.)", ".*", name)


def _sample(specs: Sequence[Spec]) -> list[Spec]:
    """Drops a layer's experts if two earlier layers have the same names, dtypes and shapes.

    Experts are nearly all of the tensors of a large model, and so of the loader's time.
    """
    sample, groups = [], defaultdict(list)
    for spec in specs:
        if experts := layers.experts_of(spec.name):
            groups[experts].append(spec)
        else:
            sample.append(spec)
    seen: Counter[object] = Counter()
    for experts, members in groups.items():
        own = frozenset((x.name.removeprefix(experts), x.dtype, x.shape) for x in members)
        kind = _numberless(experts), own
        seen[kind] += 1
        if seen[kind] <= 2:
            sample += members
    return sample


def _faults(model: Model, report: Any, is_sampled: bool) -> frozenset[Fault]:
    missing = set(report.missing_keys)
    if is_sampled:
        found = {_numberless(key) for key in model.state_dict().keys() - missing}
        missing -= {x for x in missing if layers.experts_of(x) and _numberless(x) in found}
    keys = {
        MISSING: missing,
        UNEXPECTED: report.unexpected_keys,
        MISSHAPEN: [key for key, _, _ in report.mismatched_keys],
        UNREADABLE: report.conversion_errors,
    }
    return frozenset(Fault(verb, key) for verb, names in keys.items() for key in names)


def load(cls: Any, config: Json, specs: Sequence[Spec], dtype: torch.dtype) -> Loaded:
    """Loads as if there were a GPU. Without one, transformers would decode fp8 as it loads."""
    sample = _sample(specs)
    tensors = {x.name: torch.empty(x.shape, dtype=x.dtype, device="meta") for x in sample}
    with (
        _isolated(),
        patch.object(FineGrainedFP8HfQuantizer, "validate_environment"),
        # The report would raise for some faults, without telling which tensors have them.
        patch("transformers.modeling_utils.log_state_dict_report") as reported,
    ):
        try:
            model = cls.from_pretrained(
                None,
                config=_parsed(config),
                state_dict=tensors,
                dtype=dtype,
                device_map="meta",
                use_kernels=False,
            )
        except Exception as error:  # a model's code may raise anything
            cause = " ".join(str(error).split())[:200]
            raise LoadError(f"{type(error).__name__}: {cause}") from error
    report = reported.call_args.kwargs["loading_info"]
    return Loaded(model, _faults(model, report, is_sampled=len(sample) < len(specs)))


def routes(model: Model, names: Iterable[str]) -> dict[str, Route]:
    """Returns the route of each of the checkpoint's names that the model has a place for."""
    steps, state = get_model_conversion_mapping(model), model.state_dict()
    renamings = [x for x in steps if isinstance(x, core_model_loading.WeightRenaming)]
    converters = [x for x in steps if isinstance(x, core_model_loading.WeightConverter)]
    rename, prefix = core_model_loading.rename_source_key, model.base_model_prefix
    found = {}
    for name in sorted(names, key=core_model_loading.dot_natural_key):  # some renamings have state
        key, pattern = rename(name, renamings, converters, prefix, state)
        if key not in state and name in state:
            key, pattern = name, None
        if key in state:
            found[name] = Route(key, pattern)
    return found


def is_kept_in_float32(model: Model, module: str) -> bool:
    """Whether the class protects this module from some narrow dtype."""
    kept = [*(model._keep_in_fp32_modules or ()), *(model._keep_in_fp32_modules_strict or ())]
    return not should_convert_module(module, kept)


def submodels(model: Model) -> dict[str, Model]:
    modules = model.named_modules()
    return {name: x for name, x in modules if name and isinstance(x, transformers.PreTrainedModel)}


def has_own_generate(model: Model) -> bool:
    usual = transformers.GenerationMixin.generate
    return getattr(type(model), "generate", usual) is not usual
