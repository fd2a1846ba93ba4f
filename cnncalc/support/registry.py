"""A table of functions by name, filled by a decorator in the module that defines the table."""

from collections.abc import Callable
from typing import cast


class Registry[T](dict[str, T]):
    def register[F: Callable[..., object]](self, *names: str) -> Callable[[F], F]:
        """Return a decorator that registers a function under each of `names`."""

        def add_function(function: F) -> F:
            self.update(dict.fromkeys(names, cast(T, function)))
            return function

        return add_function
