"""The interface of the shipped declarations: the names that `typedcopy` exports."""

from ._build.project import Project
from ._interface import Interface
from ._load import load as load

interface = Interface(Project.cached())

copy_ = interface.copy_
explain = interface.explain
stats = interface.stats
table = interface.table
to = interface.to
