"""A file that nests or expands without bound is refused."""

import pytest

from steppe.hcl.source import MAX_FILE_SIZE
from steppe.jobspec.file.load import load_job
from steppe.model.errors import Invalid
from tests.hcl.expressions import value_of

DEEP = 5000
LOOPS = "[for a in range(1000) : [for b in range(1000) : [for c in range(1000) : range(1000)]]]"

EXPRESSIONS = {
    "brackets": ("[" * DEEP, "nested more than 64"),
    "parentheses": ("(" * DEEP, "nested more than 64"),
    "objects": ("{a = " * DEEP, "nested more than 64"),
    "calls": ("abs(" * DEEP, "nested more than 64"),
    "signs": ("-" * DEEP, "nested more than 64"),
    "conditionals": ("true ? 1 : " * DEEP, "nested more than 64"),
    "splats": ("[]" + "[*]" * DEEP, "nested more than 64"),
    "interpolations": ('"${' * DEEP, "nested more than 64"),
    "directives": ('"' + "%{if true}" * DEEP + '"', "nested more than 64"),
    "decoded JSON": (f'jsondecode("{"[" * DEEP}")', "nested more than 64"),
    "decoded YAML": (f'yamldecode("{"- " * DEEP}")', "nested more than 64"),
    "loops": (LOOPS, "expands too far"),
    "loops inside try": (f"try({LOOPS}, 0)", "expands too far"),
    "a product": ("setproduct(range(1000), range(1000), range(1000))", "expands too far"),
    "indentation": ('indent(1e12, "a\\nb")', "expands too far"),
    "a huge number": ("1e999999999", "out of range"),
    "a long range": ("range(1e12)", "at most 1024"),
    "a slow hash": ('bcrypt("a", 31)', "takes too long"),
}


def chain(first, step, length):
    """Locals that are each made from the one before."""
    steps = "".join(f"v{n + 1} = {step.replace('LAST', f'local.v{n}')}\n" for n in range(length))
    return f'locals {{\nv0 = {first}\n{steps}}}\njob "j" {{}}'


def repeated(name, content):
    return f'dynamic "{name}" {{\nfor_each = range(1000)\nlabels = ["x"]\ncontent {{\n{content}\n}}\n}}'


FILES = {
    "blocks": ("a {\n" * DEEP, "nested more than 64"),
    "JSON": ('{"a":' * DEEP, "nested more than 64"),
    "labels": ("job" + " a" * DEEP, "at most 16 labels"),
    "a string that doubles": (chain('"ab"', '"${LAST}${LAST}"', 60), "expands too far"),
    "a list that doubles": (chain("1", "[LAST, LAST]", 60), "expands too far"),
    "a number that squares": (chain("10", "LAST * LAST", 60), "out of range"),
    "a list that deepens": (chain("1", "[LAST]", 100), "nested more than 64"),
    "dynamic blocks": (f'job "j" {{\n{repeated("group", repeated("task", ""))}\n}}', "expands too far"),
    "size": (" " * (MAX_FILE_SIZE + 1), "larger than 16 MiB"),
}


@pytest.mark.parametrize(("expression", "reason"), EXPRESSIONS.values(), ids=EXPRESSIONS)
def test_runaway_expression(expression, reason):
    with pytest.raises(Invalid, match=reason):
        value_of(expression)


@pytest.mark.parametrize(("text", "reason"), FILES.values(), ids=FILES)
def test_runaway_file(text, reason):
    with pytest.raises(Invalid, match=reason):
        load_job(text, filename="job.hcl")


def test_length_alone_is_not_nesting():
    assert value_of(" + ".join(["1"] * DEEP)) == DEEP
    assert load_job(chain("0", "LAST + 1", DEEP), filename="job.hcl").job["ID"] == "j"


def test_a_pattern_that_would_backtrack_for_ever_is_answered():
    assert value_of(f'regex_replace("{"a" * 100}", "(a+)+b", "")') == "a" * 100
