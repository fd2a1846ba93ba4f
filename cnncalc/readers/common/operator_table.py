"""A file format's operators, each with its handler and with the settings and inputs that the handler accounts for."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from cnncalc.readers.common.settings import SettingRules

VARIADIC = 2**31 - 1


class Operator(NamedTuple):
    handler: Callable[[Any], Any]  # from the format's NodeContext to one value, or to a list with one for each output
    setting_rules: SettingRules
    input_count: int  # a node with more inputs is an opaque row


class OperatorTable(dict[str, Operator]):
    def register[H: Callable[[Any], Any]](
        self,
        *names: str,
        inputs: int = 1,
        implemented: str = "",
        ignored: str = "",
        values_only: Mapping[str, object] | None = None,
        default_only: Mapping[str, object] | None = None,
    ) -> Callable[[H], H]:
        """Return a decorator for the handler. `implemented` and `ignored` are names separated by spaces."""
        rules = SettingRules(implemented.split(), ignored.split(), values_only or {}, default_only or {})

        def add_handler(handler: H) -> H:
            self.update(dict.fromkeys(names, Operator(handler, rules, inputs)))
            return handler

        return add_handler
