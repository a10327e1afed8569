"""Renders block formats as C++: the traits of each, and its encoders and decoders."""

from collections.abc import Sequence

from ..model import BlockFormat
from .spelling import spelled
from .template import Fragment

FORMAT = Fragment("""
struct format_${name} {
  using Element = ${element};
  using Scale = ${scale};
  static constexpr BlockTraits traits{
      .length = ${length},
      .per_byte = ${per_byte},
      .has_global_scale = ${has_global_scale},
      .has_zero_points = ${has_zero_points},
      .high_nibble_first = ${high_nibble_first},
  };
};
""")

CODEC = Fragment("""
codec_of<format_${name}>("${name}", "${code_dtype}", ${scale_dtype}, /*default_length=*/${block},
    backend::encoders<format_${name}>(), backend::decoders<format_${name}>()),
""")

# All block formats go into one file, since they share much of their code.
FORMATS_SOURCE = Fragment("""
// Compiled once for each instruction set and each device backend, after its blocks/kernels.h.
#include "engine/blocks/codec.h"

namespace typedcopy::blocks {

${formats}

extern "C" __attribute__((visibility("default"))) const Codec* typedcopy_codecs() {
  static constexpr Codec codecs[] = {
      ${codecs}
  };
  return codecs;
}

}  // namespace typedcopy::blocks
""")


def _facts(format: BlockFormat) -> str:
    return FORMAT(
        name=format.name,
        element=spelled(format.element.format),
        scale=spelled(format.scale.format) if format.scale else "format::LikeSource",
        length=0 if format.has_integers else format.block,
        per_byte=format.element.per_byte,
        has_global_scale=str(format.has_global_scale).lower(),
        has_zero_points=str(format.has_zero_points).lower(),
        high_nibble_first=str(format.high_nibble_first).lower(),
    )


def _codec(format: BlockFormat) -> str:
    scale_dtype = f'"{format.scale.dtype}"' if format.scale else "nullptr"
    return CODEC(
        name=format.name,
        code_dtype=format.element.dtype,
        scale_dtype=scale_dtype,
        block=format.block,
    )


def emit_formats(formats: Sequence[BlockFormat]) -> dict[str, str]:
    facts = "\n\n".join(map(_facts, formats))
    return {"formats.cpp": FORMATS_SOURCE(formats=facts, codecs=map(_codec, formats))}
