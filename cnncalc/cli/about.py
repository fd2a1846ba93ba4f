"""The `list` and `schema` commands."""

import click

import cnncalc
from cnncalc.cli import options
from cnncalc.cli.context import CommandContext, with_context
from cnncalc.readers.spec.bundled import list_bundled_specs
from cnncalc.readers.spec.entries import load_bundled_blocks
from cnncalc.render.table import Line, Table
from cnncalc.render.terminal import Terminal
from cnncalc.support.formatting import format_list


def _list_layer_types(context: CommandContext) -> None:
    from cnncalc.render.views.layer_types import build_layer_type_summary, build_layer_type_tables

    tables = build_layer_type_tables()
    layer_types = [
        {
            "kind": table.title,
            "description": table.notes[0],
            "fields": [dict(zip(table.columns, line.cells)) for line in table.lines],
        }
        for table in tables
    ]
    summary = build_layer_type_summary()
    summary = summary._replace(
        notes=[*summary.notes, f"Every spec also has the blocks {format_list(load_bundled_blocks())}."]
    )
    context.finish([], lambda: {"kinds": layer_types}, lambda: [summary] if context.format == "text" else tables)


@click.command("list")
@click.option("--kinds", is_flag=True, help="List the layer types instead.")
@options.table_formats
@with_context
def list_specs(context: CommandContext) -> None:
    """The bundled specs, which every command accepts by name.

    \b
    Examples:
      cnncalc list
      cnncalc list --kinds
    """
    if context["kinds"]:
        _list_layer_types(context)
    specs, lines = [], []
    for name, path in list_bundled_specs().items():
        network = cnncalc.load(path)
        report = cnncalc.analyze(network)
        input_tensor, total = report.all_rows[0].tensor, report.total
        metadata = {"name": name, "title": network.name, "description": network.description, "path": path}
        specs.append(metadata | {"input": input_tensor.display_shape, "params": total.params, "macs": total.macs})
        input_text = input_tensor.format_shape(network.layout)
        lines.append(Line((name, network.name, input_text, total.params, total.macs, network.description)))
    notes = ["Inputs are as each spec writes them. --format markdown says which variant each is."]
    columns = ("name", "network", "input", "params", "MACs", "variant")
    table = Table("Bundled specs", columns, "llrrrl", lines, notes, ("network",))
    if context.format == "text":
        table = table.select_columns(columns[:-1])._replace(optional=table.optional)
    context.finish([], lambda: {"specs": specs}, lambda: [table])


@click.command("schema")
def print_schema() -> None:
    """A JSON Schema of the spec language, for editors.

    \b
    Example:
      cnncalc schema > cnncalc.schema.json
    """
    import json

    from cnncalc.readers.spec.schema import create_spec_schema

    Terminal().write_document(json.dumps(create_spec_schema(), indent=1) + "\n")
