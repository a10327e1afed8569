"""The optional scalar types that a user's files ask for, and that this torch lacks."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from ._binding import Binding
from .codegen.model import Scalar
from .codegen.read.document import Value, read
from .codegen.read.load import files


def _under(key: str, records: Iterable[Value]) -> Iterator[Value]:
    return (v for record in records for v in record.entries().values() if v.name.lower() == key)


def absent_scalars(path: Path, binding: Binding) -> list[Scalar]:
    """Omits types that the files only inherit, or name through a group like `all_complex`."""
    absent = [s for s in binding.declarations.scalars if s.name not in binding.dtypes]
    documents = [read(file) for file in files(path)]
    if any(_under("scalar_types", documents)):
        return absent
    kernels = [kernel for section in _under("kernels", documents) for kernel in section.named()]
    items = [item for types in _under("types", kernels) for item in types.items()]
    named = {item.text().lower().removeprefix("torch.") for item in items}
    return [scalar for scalar in absent if named & {scalar.name.lower(), scalar.dtype}]
