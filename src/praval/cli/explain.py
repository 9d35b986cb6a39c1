"""`praval explain`."""

import click

from praval.cli.options import base_url_option, config_option, runtime_from
from praval.cli.terminal import json_line, write


@click.command("explain")
@click.argument("model")
@base_url_option
@config_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(model: str, base_url: str | None, config: str | None, as_json: bool) -> None:
    """Show each capability of MODEL and the layer that set it. Nothing is sent."""
    # Capabilities do not depend on the address, so a provider that has no default gets a stand-in.
    if not base_url and model.lower().startswith(("openai-compatible:", "azure", "bedrock")):
        base_url = "http://localhost"
    explanation = runtime_from(model, base_url or None, config).explain()
    if as_json:
        write(json_line(dict(explanation)))
        return
    sources = {(found.layer, found.source) for found in explanation.values() if found.source != "default"}
    write(f"{explanation}\nSources:\n")
    for layer, source in sorted(sources):
        write(f"  {layer}: {source}\n")
