"""Dispatches tables to a format's module, which is imported only when it is used."""

from cnncalc.render.table import Table

TABLE_FORMATS = ("text", "json", "markdown", "csv", "latex", "html")


def format_document(tables: list[Table], format: str) -> str:
    if format == "markdown":
        from cnncalc.render.formats.markdown import format_markdown

        return format_markdown(tables)
    if format == "csv":
        from cnncalc.render.formats.csv import format_csv

        return format_csv(tables)
    if format == "html":
        from cnncalc.render.formats.html import format_html

        return format_html(tables)
    from cnncalc.render.formats.latex import format_latex_tables

    return format_latex_tables(tables)
