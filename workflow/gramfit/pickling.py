"""Compact pickling for dataclasses that a screen instantiates for each of thousands of fits."""

from typing import Any, ClassVar


class CompactPickleMixin:
    """Pickles as constructor arguments, omitting the instance dictionary and its cached values."""

    __slots__ = ()
    __match_args__: ClassVar[tuple[str, ...]]  # a dataclass sets this to its arguments' names

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple([getattr(self, name) for name in self.__match_args__])
