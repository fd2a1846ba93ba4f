"""Reports that print as their tables, in a terminal and in a notebook."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from cnncalc.analysis.report import Report
from cnncalc.ir.tensor import COUNTING_DTYPES

if TYPE_CHECKING:
    from cnncalc.render.views.layers import View


class _PrettyPrinter(Protocol):
    def text(self, text: str, /) -> None: ...


class SvgFigure(str):
    """A figure's SVG, which a notebook displays inline."""

    def _repr_svg_(self) -> str:
        return str(self)

    def _repr_pretty_(self, printer: _PrettyPrinter, cycle: bool) -> None:
        printer.text("<figure>")


class Summary(Report):
    _depth: int | str | None = None
    _columns: Sequence[str] | None = None
    _units: bool = False
    _dtype: str | None = None

    def set_view_options(
        self, depth: int | str | None, columns: str | Sequence[str] | None, units: bool, dtype: str | None
    ) -> Summary:
        """Set the options of the table, and return this summary."""
        if isinstance(depth, str) and depth != "all":
            raise ValueError(f"depth must be a number or 'all', not {depth!r}")
        if dtype not in (None, *COUNTING_DTYPES):
            raise ValueError(f"dtype must be one of {', '.join(COUNTING_DTYPES)}, not {dtype!r}")
        if isinstance(columns, str):
            columns = columns.replace(",", " ").split()
        self._depth, self._columns, self._units, self._dtype = depth, columns, units, dtype
        return self

    def _build_view(self, depth: int | str | None) -> View:
        from cnncalc.render.outline import ALL_LEVELS
        from cnncalc.render.views.layers import View

        if isinstance(depth, str):
            depth = ALL_LEVELS
        dtype = self._dtype or self.network.budget.dtype
        return View(self.network.layout, depth, dtype=dtype, units=self._units, columns=self._columns)

    def _format_diagnostics(self) -> list[str]:
        if not self.diagnostics:
            return []
        from cnncalc.render.diagnostics import render_diagnostic
        from cnncalc.render.terminal import Terminal, strip_styles

        terminal = Terminal.create_buffered()
        return [
            strip_styles(line)
            for diagnostic in self.diagnostics
            for line in ("", *render_diagnostic(diagnostic, terminal))
        ]

    def __str__(self) -> str:
        from cnncalc.render.formats.text import render_table
        from cnncalc.render.terminal import Terminal, strip_styles
        from cnncalc.render.views.layers import build_params_table

        lines = render_table(build_params_table(self, self._build_view(self._depth)), Terminal.create_buffered())
        return "\n".join([*map(strip_styles, lines), *self._format_diagnostics()])

    __repr__ = __str__

    def _repr_html_(self) -> str | None:
        """Return the table with collapsible blocks. A symbolic table is Markdown, in which notebooks typeset math."""
        if self.network.symbols:
            return None
        from cnncalc.render.formats.html import format_html
        from cnncalc.render.views.layers import build_params_table

        view = self._build_view(self._depth)._replace(is_collapsible=True)
        return format_html([build_params_table(self, view)], self._format_diagnostics())

    def _repr_markdown_(self) -> str | None:
        if not self.network.symbols:
            return None
        from cnncalc.render.formats.markdown import format_markdown
        from cnncalc.render.views.layers import build_params_table

        code_block = "".join(f"    {line}\n" for line in self._format_diagnostics())
        return format_markdown([build_params_table(self, self._build_view(self._depth))]) + code_block

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `params --format json` prints."""
        import json

        from cnncalc.render.formats.json import format_json, serialize_diagnostics, serialize_report

        document = serialize_report(self, self._build_view(None).dtype)
        return dict(json.loads(format_json(document | {"diagnostics": serialize_diagnostics(self.diagnostics)})))

    def figure(
        self,
        depth: int | None = None,
        *,
        style: str = "sheets",
        width: float | None = None,
        title: bool = True,
        counts: bool = True,
        legend: bool = True,
    ) -> SvgFigure:
        """Return the figure that `draw` makes."""
        from cnncalc.render.svg.figure import FigureStyle, draw_figure

        return SvgFigure(
            draw_figure(self, self._build_view(depth), FigureStyle(style == "blocks", width, title, counts, legend))
        )
