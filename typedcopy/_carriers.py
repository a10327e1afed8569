"""Which of torch's dtypes carries each type that torch lacks, in this process.

A tensor knows only its carrier. So a carrier stands for one scalar format until the process ends,
whichever declarations name it, and no module can misread the tensors of another.
"""

from collections.abc import Mapping, Sequence

from . import _forks
from .codegen.model import CARRIERS, Opaque, Scalar
from .codegen.read.document import DeclarationError

_carried: dict[str, Scalar] = {}  # by carrier; the first type that was given it
_claims: dict[tuple[Scalar, ...], dict[str, str]] = {}
_claiming = _forks.Lock()


def carried_by(dtype: str) -> Scalar | None:
    return _carried.get(dtype)


def _check_free(scalar: Scalar, carrier: str, advice: str) -> None:
    other = _carried.get(carrier, scalar)
    if other.format != scalar.format:
        raise DeclarationError(
            f"{scalar.name} needs torch.{carrier}, which in this process already carries "
            f"{other.name}, with other traits; {advice}"
        )


def _choose(scalar: Scalar, taken: Sequence[str]) -> str:
    assert scalar.carrier
    options = [each for each in (scalar.carrier, *CARRIERS) if each not in taken]
    alike = [
        each for each in options if each in _carried and _carried[each].format == scalar.format
    ]
    for carrier in (*alike, *(each for each in options if each not in _carried)):
        return carrier
    names = ", ".join(other.name for other in _carried.values())
    raise DeclarationError(
        f"no dtype is left to carry {scalar.name}: torch has {len(CARRIERS)}, and this process has "
        f"already loaded {names}; load it in a new process"
    )


def claim(scalars: tuple[Scalar, ...], wanted: Mapping[str, str] | None = None) -> dict[str, str]:
    """Returns the carrier of each of these types that needs one, by the type's name.

    `wanted` is what this returned in a process that pickled the declarations.
    """
    with _claiming:
        claimed = _claims.get(scalars) or _new_claims(scalars, wanted or {})
        if wanted and wanted != claimed:
            raise DeclarationError(
                f"the pickled types are carried by {wanted}, but in this process by {claimed}; "
                "load declarations in the same order in both"
            )
        _claims[scalars] = claimed
        for scalar in scalars:
            if scalar.name in claimed:
                _carried.setdefault(claimed[scalar.name], scalar)
        return claimed


def _new_claims(scalars: tuple[Scalar, ...], wanted: Mapping[str, str]) -> dict[str, str]:
    claimed: dict[str, str] = {}
    for scalar in scalars:
        if scalar.dtype in (*CARRIERS, "bits16") and not isinstance(scalar.format, Opaque):
            _check_free(scalar, scalar.dtype, "leave out its dtype, or load it in a new process")
            claimed[scalar.name] = scalar.dtype
        elif scalar.name in wanted:
            _check_free(scalar, wanted[scalar.name], "unpickle it before you load the other")
            claimed[scalar.name] = wanted[scalar.name]
        elif scalar.carrier:
            claimed[scalar.name] = _choose(scalar, [*claimed.values(), *(x.dtype for x in scalars)])
    return claimed
