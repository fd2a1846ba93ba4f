"""Selects the model to report: the one that NAME gives, the one that the code built, or its outermost class."""

import os
import re
from typing import Any, NamedTuple

from cnncalc.readers.python import libraries
from cnncalc.readers.python.construction import Constructor
from cnncalc.readers.python.definitions import list_outermost_definitions
from cnncalc.readers.python.errors import (
    describe_exception,
    explain_error,
    explain_unknown_value,
    format_command,
    format_location,
)
from cnncalc.readers.python.frameworks.base import ModelRecord, is_framework_member
from cnncalc.readers.python.hooks import Hooks
from cnncalc.readers.python.placeholders import NeedsLibrary, Placeholder, PlaceholderError, UnknownBase, Unstubbed
from cnncalc.readers.python.state import RunState
from cnncalc.support.diagnostics import Diagnostic, SpecError
from cnncalc.support.formatting import format_list

_MODEL_VARIABLE = r"(?i)(model|net|network|cnn|vit|backbone|encoder|generator)$"
_MAX_LISTED_MODELS = 12
_MAX_LISTED_ERRORS = 3


class Selection(NamedTuple):
    record: ModelRecord
    title: str
    footnote: str = ""  # names the models that were passed over


def _remove_parts(records: list[ModelRecord]) -> list[ModelRecord]:
    """Remove each model that is inside another, that another was derived from, or that is a copy of another."""
    parts = {record: record.framework.get_parts(record.model) for record in records}
    outermost = [
        record
        for record in records
        if not any(parts[record] < parts[other] and other.is_used >= record.is_used for other in records)
    ]
    distinct: dict[str, ModelRecord] = {}  # by structure
    # A trained model takes precedence over those that overlap with it, and a later one over an earlier one.
    for record in sorted(outermost, key=lambda record: (record.is_trained, records.index(record)), reverse=True):
        overlaps = any(parts[record] & parts[other] for other in distinct.values())
        is_contained = any(parts[record] <= parts[other] for other in distinct.values())
        if not overlaps or (record.is_trained and not is_contained):
            distinct.setdefault(record.framework.describe_structure(record.model), record)
    return [record for record in records if record in distinct.values()]


class Selector:
    def __init__(self, state: RunState, hooks: Hooks, module: Any) -> None:
        self.state, self.module = state, module
        self.constructor = Constructor(state, hooks, module)
        self.file_name = state.request.file_name

    def _create_error(self, code: str, message: str, help: str, notes: tuple[str, ...] = ()) -> SpecError:
        return SpecError(Diagnostic(code, message, help=(help,), notes=notes, file=self.file_name))

    def _get_record(self, name: str, value: object) -> ModelRecord | None:
        """Return the record of the model that the variable `name` holds, or held before `name = name.fit(...)`."""
        if not isinstance(value, Placeholder):
            return self.state.record_model(value)
        record = self.state.record_model(value.cnncalc_origin.model)
        if record and name in record.variable_names:
            return record
        return None

    def _reject_unsupported_framework(self) -> None:
        for package, span in self.state.unsupported_frameworks.items():
            framework_name = libraries.UNSUPPORTED_FRAMEWORKS[package]
            message = f"this is {framework_name} code; cnncalc reads PyTorch and Keras source"
            help = ("export the model to ONNX or TFLite and give that file, or write its layers as a spec",)
            raise SpecError(Diagnostic("unsupported", message, span, help=help, file=self.file_name))

    def _create_non_model_error(self, expression: str, value: object) -> SpecError:
        subject = f"`{expression}`"
        if isinstance(value, Unstubbed):
            return SpecError(explain_error(self.state, NeedsLibrary(value.cnncalc_name)))
        if not isinstance(value, Placeholder):
            message = f"{subject} gives {type(value).__name__}, which is neither a torch.nn.Module nor a Keras model"
            return self._create_error("bad-model", message, "name a model, or a class or function that returns one")
        origin = value.cnncalc_origin
        if origin.error and not isinstance(origin.error, PlaceholderError):
            return SpecError(explain_error(self.state, origin.error))
        return SpecError(explain_unknown_value(self.state, origin, origin.span, subject))

    def select_named(self) -> Selection:
        expression = self.state.request.expression
        record = self._get_record(expression, value := self.constructor.evaluate_expression(expression))
        if record is None:
            self._reject_unsupported_framework()
            raise self._create_non_model_error(expression, value)
        return Selection(record, expression)

    def _collect_variables(self) -> dict[str, Any]:
        namespace: dict[str, Any] = vars(self.module)
        return namespace | {name: value for name, value in self.state.collect_locals().items() if name not in namespace}

    def _name_records(self) -> dict[ModelRecord, str]:
        """Return the models that a variable holds, each with the first such variable's name."""
        names: dict[ModelRecord, str] = {}
        for name, value in self._collect_variables().items():
            if record := self._get_record(name, value):
                names.setdefault(record, name)
        return names

    def _create_ambiguity_error(self, names: list[str]) -> SpecError:
        listed_names = names[:_MAX_LISTED_MODELS]
        if names[_MAX_LISTED_MODELS:]:
            listed_names.append(f"{len(names) - _MAX_LISTED_MODELS} more")
        message = f"{self.file_name} has {len(names)} models: {format_list(listed_names)}"
        help = f"name one, as in: {format_command(self.state.request, expression=names[0])}"
        return self._create_error("ambiguous-model", message, help)

    def _create_selection(self, record: ModelRecord, footnote: str = "") -> Selection:
        """A model is titled by its class or, if that is the framework's own, by its file."""
        model_class = type(record.framework.unwrap(record.model))
        title = model_class.__name__
        if is_framework_member(model_class):
            title = os.path.splitext(os.path.basename(self.file_name))[0].strip("<>")
        return Selection(record, title, footnote)

    def _select_built(self) -> Selection | None:
        """Return the one model that the code built, or else the one that it trains. Raise SpecError for several."""
        names = self._name_records()
        records = [record for record in self.state.records.values() if record in names or not record.is_imported]
        records = [record for record in records if record.framework.is_whole_model(record.model)]
        candidates = _remove_parts([record for record in records if record in names])
        if not candidates:
            # No variable holds a model any more, so the last one of each class counts.
            candidates = list({type(record.model): record for record in _remove_parts(records)}.values())
        if not candidates:
            return None
        labels = {record: names.get(record, type(record.model).__name__) for record in candidates}
        record, *rivals = [record for record in candidates if record.is_trained] or candidates
        if rivals:
            raise self._create_ambiguity_error(list(labels.values()))
        label, footnote = labels.pop(record), ""
        if labels:
            footnote = f"This is `{label}`, which the code trains. It also builds {format_list(list(labels.values()))}."
        elif (
            record.span and len(_remove_parts([other for other in records if other.is_trained or other is record])) > 1
        ):
            footnote = f"The code builds several models in turn. This is the one from {format_location(record.span)}."
        return self._create_selection(record, footnote)

    def _raise_failure(self, selection: Selection | None) -> None:
        """Raise the error of a model that failed to build, unless the code went on to build or train another."""
        placeholders = [value for value in self._collect_variables().values() if isinstance(value, Placeholder)]
        assigned_errors = [placeholder.cnncalc_origin.error for placeholder in placeholders]
        for failure in self.state.failures:
            if selection and failure.placeholder is not None and failure.error not in assigned_errors:
                continue
            diagnostic = explain_error(self.state, failure.error)
            earlier_records = list(self.state.records.values())[: failure.record_count]
            if selection is None or (selection.record in earlier_records and not selection.record.is_trained):
                raise SpecError(diagnostic)
            self.state.add_warning(diagnostic, "another model could not be built")

    def _reject_unavailable_model(self) -> None:
        """Raise the error of a model, or a model's class, that comes from a library that was not loaded."""
        for name, value in self._collect_variables().items():
            is_class = isinstance(value, type) and issubclass(value, UnknownBase) and hasattr(value, "forward")
            placeholder = value.cnncalc_base if is_class else value
            if isinstance(placeholder, Placeholder) and (is_class or re.search(_MODEL_VARIABLE, name)):
                origin = placeholder.cnncalc_origin
                is_result = is_class or not origin.is_member
                if is_result and origin.qualified_name and not libraries.is_irrelevant(origin.qualified_name):
                    raise SpecError(explain_unknown_value(self.state, origin, origin.span, f"`{name}`"))

    def _select_definition(self) -> Selection | None:
        names = list_outermost_definitions(self.state, self.module)
        if len(names) > 1:
            raise self._create_ambiguity_error(names)
        if not names:
            return None
        record = self.state.record_model(value := self.constructor.evaluate_expression(names[0]))
        if record is None:
            raise self._create_non_model_error(names[0], value)
        return Selection(record, names[0])

    def _select_single_layer(self) -> Selection | None:
        records = list(self._name_records())
        if records:
            return self._create_selection(records[-1])
        return None

    def _create_no_model_error(self) -> SpecError:
        notes = []
        for error in self.state.skipped_errors[:_MAX_LISTED_ERRORS]:
            diagnostic = explain_error(self.state, error)
            if diagnostic.code == "syntax":
                return SpecError(diagnostic)
            if diagnostic.span:
                notes.append(f"{format_location(diagnostic.span)} was skipped: {describe_exception(error)}")
        message = f"{self.file_name} neither builds a PyTorch or Keras model, nor defines a class of one"
        help = "give the file that defines the model, or name a function that returns it, as in FILE:NAME"
        return self._create_error("bad-model", message, help, tuple(notes))

    def select_automatically(self) -> Selection:
        selection = self._select_built()
        self._raise_failure(selection)
        if selection is None:
            self._reject_unsupported_framework()
            self._reject_unavailable_model()
        selection = selection or self._select_definition() or self._select_single_layer()
        if selection is None:
            raise self._create_no_model_error()
        return selection
