import pytest

from steppe.jobspec.file.load import load_job
from steppe.model.errors import Invalid

# Each text is the body of a job, from line 2 on.
MISTAKES = {
    "grop {}": (2, 'There is no block "grop" in the job block. Did you mean "group"?'),
    'group "g" {\ndriver = "x"\n}': (3, "It belongs inside task."),
    'region = uper("a")': (2, 'Did you mean "upper"?'),
    'datacenters = toset(["a"])': (2, "Write convert(VALUE, set(string))."),
    "region = var.zon": (2, 'No variable named "zon" is declared. Did you mean "zone"?'),
    "region = local.nmae": (2, 'Did you mean "name"?'),
    "region = {alpha = 1}.alpah": (2, 'Did you mean "alpha"?'),
    'datacenters = "a"': (2, "Put it in brackets"),
    'region = "a" + "b"': (2, "To join strings"),
    "priority = 1.5": (2, "A whole number is required"),
    "priority = 1 / 0": (2, "divides by zero"),
    'update { stagger = "5" }': (2, "the unit is missing"),
    "update = {}": (2, 'Remove the "="'),
    "update {}\nupdate {}": (3, "another is on line 2"),
    "region = 1\nregion = 2": (3, "already set on line 2"),
    "group {}": (2, "takes one label"),
    "affinity { weight = 200 }": (2, "from -128 to 127"),
    "region = 'a'": (2, "double quotes"),
    "region = \u201ca\u201d": (2, "curly quote"),
    "region\xa0= 1": (2, "no-break space"),
    'region = "a': (2, "not closed on its line"),
    r'region = "C:\data"': (2, "for a backslash"),
    "region = <<E\na": (2, "never closed"),
    "region = <<E\n\n${A:-b}\nE": (4, 'write "$${"'),
    "region = <<E\n${#A}\nb c\nE": (3, 'write "$${"'),
    'region = "%{ if true }"': (2, "Add %{ endif }"),
    "/* a": (2, "comment is never closed"),
    'dynamic "grup" {\nfor_each = []\n}': (2, 'Did you mean "group"?'),
    'dynamic "group" {\nfor_each = []\ncontent {}\n}': (2, "Add labels"),
}


def refusal(text):
    with pytest.raises(Invalid) as caught:
        load_job(text, filename="web.hcl")
    return str(caught.value)


def test_a_message_has_the_place_the_cause_a_suggestion_and_the_line():
    assert refusal('job "web" {\n\tgroup "app" {\n\t\tcuont = 2\n\t}\n}\n') == (
        'web.hcl:3:3: There is no argument "cuont" in the group block. Did you mean "count"?\n'
        "  3 |     cuont = 2\n"
        "    |     ^^^^^"
    )


@pytest.mark.parametrize("body", MISTAKES)
def test_mistake(body):
    line, words = MISTAKES[body]
    text = f'job "web" {{\n{body}\n}}\nvariables {{ zone = 1 }}\nlocals {{ name = 1 }}\n'
    heading, shown, _ = refusal(text).split("\n")
    assert heading.startswith(f"web.hcl:{line}:")
    assert words in heading
    assert shown == f"  {line} | " + text.split("\n")[line - 1].replace("\xa0", r"\xa0")


def test_a_mistake_inside_a_json_string_points_at_the_string():
    assert refusal('{"job": {"web": {\n"region": "${uper(1)}"}}}').startswith("web.hcl:2:11: There is no function")


def test_a_cycle_of_locals_is_spelt_out():
    assert "local.a uses local.b uses local.a" in refusal('locals {\na = local.b\nb = local.a\n}\njob "web" {}')


def test_a_long_line_is_cut_around_the_mistake():
    _, shown, marker = refusal(f'job "web" {{\ndatacenters = [{"1, " * 1000}?]\n}}').split("\n")
    assert len(shown) < 200
    assert shown[marker.index("^")] == "?"


def test_control_characters_do_not_reach_the_terminal():
    assert "\x1b" not in refusal('job "web" {\npriority = "\x1b[2J"\n}')
