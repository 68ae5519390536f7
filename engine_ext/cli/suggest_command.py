import re
import shlex
from pathlib import Path

import click
import msgspec
from rich.padding import Padding

from engine_ext.analysis import CaseFilter, Proposal, Suggestions
from engine_ext.analysis.data_use import FormUse, forms_of
from engine_ext.analysis.wording import span_range
from engine_ext.cli.analysis_common import analyse
from engine_ext.cli.case_options import case_filter_options
from engine_ext.cli.log_commands import INPUT, check_outputs, print_notes
from engine_ext.cli.log_options import log_options
from engine_ext.cli.options import console, json_option, print_json, progress
from engine_ext.core.errors import InvalidInput
from engine_ext.core.text import counted, located, percent, span
from engine_ext.diagrams import markup
from engine_ext.logs import LogOptions
from engine_ext.logs.writing import replacing


@click.command("suggest")
@click.argument("log", type=INPUT)
@click.option(
    "--diagram", type=INPUT, help="The process's BPMN file, which shows what passes data."
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder for copies of the diagram with each structural change.",
)
@case_filter_options
@log_options
@json_option
def command(
    log: Path,
    diagram: Path | None,
    out: Path | None,
    only: CaseFilter,
    options: LogOptions,
    as_json: bool,
) -> None:
    """Search for the changes that would shorten the cases in LOG most."""
    if out and not diagram:
        raise InvalidInput("--out needs --diagram, the file to make the changes in.")
    bpmn, forms, notes = None, dict[str, FormUse](), list[str]()
    if diagram:
        with located(diagram.name):
            markup.parse(bpmn := diagram.read_bytes())
        forms, notes = _linked_forms(diagram, bpmn)
    analysis = analyse(log, options, only)
    with progress("Trying changes") as share:
        found = analysis.suggest(bpmn, share, forms)

    paths = [
        out / f"{rank}-{proposal.change[0].lstrip('-')}.bpmn" if out and proposal.bpmn else None
        for rank, proposal in enumerate(found.proposals, 1)
    ]
    if out:
        out.mkdir(parents=True, exist_ok=True)
        check_outputs(paths, inputs=[log, diagram])
    for proposal, path in zip(found.proposals, paths, strict=True):
        if path and proposal.bpmn:
            with replacing(path) as file:
                file.write(proposal.bpmn.encode())

    if as_json:
        result = msgspec.to_builtins(found) | {"notes": [*analysis.notes, *notes]}
        for proposal, path in zip(result["proposals"], paths, strict=True):
            del proposal["bpmn"]
            proposal["diagram"] = path and str(path)
        print_json(result)
    else:
        _print(found, paths)
        print_notes([*analysis.notes, *notes])


def _linked_forms(diagram: Path, bpmn: bytes) -> tuple[dict[str, FormUse], list[str]]:
    """Reads the diagram as a deployment would, with the files beside it. That runs no script."""
    from engine_ext.spiff import parse

    if not re.search(rb"form(Id|Ref|Key|JsonSchemaFilename)", bpmn):
        return {}, []
    beside = {
        path.name: path.read_bytes()
        for path in diagram.parent.iterdir()
        if path.suffix in (".form", ".dmn")
        or (path.suffix == ".json" and path.name.encode() in bpmn)
    }
    try:
        return forms_of(parse({diagram.name: bpmn} | beside, trusted=True)), []
    except InvalidInput as error:
        return {}, [
            f"The diagram's form files were not read, so what they pass on is unknown. {error}"
        ]


def _print(found: Suggestions, paths: list[Path | None]) -> None:
    say = console().print
    say(
        f"Replayed, cases take {span(found.baseline.mean_seconds)} on average. "
        f"Of {counted(found.tried, 'change')} tried, "
        f"{'these are the best:' if found.proposals else 'none clearly shortens them.'}"
    )
    for rank, (proposal, path) in enumerate(zip(found.proposals, paths, strict=True), 1):
        say(f"\n{rank}. {proposal.summary}")
        for line in [*_details(proposal), *([f"Written to {path}"] if path else [])]:
            say(Padding(line, (0, 0, 0, 3), expand=False))
    for idea in found.ruled_out:
        say(f"\nRuled out: {idea.summary}. {idea.reason}")
    if found.out_of_reach:
        say(f"\n{found.out_of_reach}")


def _details(proposal: Proposal) -> list[str]:
    gain = proposal.difference
    lines = [
        f"Saves {span(-gain.mean_seconds)} a case, or {percent(-gain.share)} "
        f"(95%: {span_range(-gain.high, -gain.low)}), with {proposal.cost}.",
        *proposal.questions,
    ]
    if proposal.experiment:
        lines.append(proposal.experiment.summary)
    return [*lines, f"For whatif: {shlex.join(proposal.change)}"]
