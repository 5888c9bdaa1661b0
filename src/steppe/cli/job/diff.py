"""The API's diff of two versions of a job, as an indented outline."""

import json
from collections.abc import Iterator

from steppe.cli.output import Output, Row, Styled
from steppe.client.api import Json

_MARKS = {"Added": Styled("+   ", "green"), "Deleted": Styled("-   ", "red"), "Edited": Styled("+/- ", "yellow")}
_UNCHANGED = Styled("    ")


def show_diff(out: Output, diff: Json, verbose: bool) -> None:
    """Without `verbose`, unchanged fields are left out, and so are the contents of what is added or removed whole."""
    for line in _block(diff, f"Job: {_quoted(diff.get('ID'))}", 0, verbose):
        out.line(*line)


def _block(part: Json, title: str, depth: int, verbose: bool) -> Iterator[Row]:
    updates = [f"{count} {kind}" for kind, count in sorted((part.get("Updates") or {}).items()) if count]
    yield _line(part, depth, Styled(title, bold=True), _notes(updates + (part.get("Annotations") or [])))
    if verbose or part["Type"] == "Edited":
        yield from _contents(part, depth + 1, verbose)
    for group in part.get("TaskGroups") or []:
        yield from _block(group, f"Group: {_quoted(group['Name'])}", depth + 1, verbose)
    for task in part.get("Tasks") or []:
        yield from _block(task, f"Task: {_quoted(task['Name'])}", depth + 1, verbose)


def _contents(part: Json, depth: int, verbose: bool) -> Iterator[Row]:
    changed = [each for each in part.get("Fields") or [] if verbose or each["Type"] != "None"]
    for field in changed:
        old, new = _quoted(field.get("Old")), _quoted(field.get("New"))
        value = {"Edited": f"{old} => {new}", "Deleted": old}.get(field["Type"], new)
        yield _line(field, depth, f"{field['Name']}: {value}", _notes(field.get("Annotations") or []))
    for inner in part.get("Objects") or []:
        if verbose or inner["Type"] != "None":
            yield _line(inner, depth, inner["Name"], "")
            yield from _contents(inner, depth + 1, verbose)


def _line(part: Json, depth: int, text: str | Styled, notes: str) -> Row:
    return [_MARKS.get(part["Type"], _UNCHANGED), "  " * depth, text, Styled(notes, "cyan")]


def _notes(notes: list[str]) -> str:
    return f" ({', '.join(notes)})" if notes else ""


def _quoted(text: str | None) -> str:
    return json.dumps(text or "", ensure_ascii=False)
