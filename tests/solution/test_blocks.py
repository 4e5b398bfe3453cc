import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mars_ray.solution.blocks import Command, Delete, EditError, Replace, Write, parse, render, split_commands

CODE = "def f():\n    return 1\n\nf()\n"
EDITS = [Write("a.py", CODE), Replace("b.py", "    x = 1\n", "    x = 2\n"), Delete("c.py")]
BLOCKS = "".join(map(render, EDITS))

texts = st.lists(st.text(" ab#=<>é\t", max_size=4)).map(lambda lines: "".join(s + "\n" for s in lines))
paths = st.sampled_from(["main.py", "a b/c.txt"])
edits = st.builds(Write, paths, texts) | st.builds(Replace, paths, texts, texts) | st.builds(Delete, paths)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(edits, max_size=3))
def test_rendered_edits_parse_back(edits):
    assert parse("Why.\n" + "".join(map(render, edits))) == ("Why.", edits)


@pytest.mark.parametrize(
    "reply",
    [
        BLOCKS.replace("\n", "\r\n"),
        f"```python\n{BLOCKS}```",
        f"````\n```python\n{BLOCKS}```\n````",
        textwrap.indent(f"```\n{BLOCKS}```", "   "),
        BLOCKS.replace("<<<<<<<", "    <<<<<<<"),
        BLOCKS.replace(CODE, f"```python\n{CODE}```\n"),
        BLOCKS.replace(CODE, f"\n```python\n{CODE}```\n\n"),
        BLOCKS.replace(CODE, textwrap.indent(f"```python\n{CODE}```\n", "  ")),
        BLOCKS.replace("======= REPLACE", "======="),
        BLOCKS.replace("a.py", "`./a.py` "),
        BLOCKS + ">>>>>>> END",
    ],
)
def test_fences_indentation_and_line_ends_change_nothing(reply):
    if reply.startswith("    <"):  # only the markers are indented, so the file must keep its own indentation
        assert parse(reply)[1][0] == EDITS[0]
    else:
        assert parse(reply) == ("", EDITS)


@pytest.mark.parametrize(
    "edit",
    [
        Write("a.py", '"""Use:\n```python\nf()\n```\n"""\n'),
        Write("prompt.txt", "```\none\n```\nand\n```json\ntwo\n```\n"),
        Write("README.md", "```\nrun\n```\n"),
        Replace("a.rst", "Results\n=======\n", "Scores!\n=======\n"),
    ],
)
def test_fences_and_rules_inside_a_file_are_kept(edit):
    assert parse(f"```\n{render(edit)}```") == ("", [edit])


@pytest.mark.parametrize("last", EDITS[:2])
def test_a_reply_cut_off_anywhere_in_a_block_is_refused(last):
    block = render(last)
    for cut in range(len("<<<<<"), block.index(">>>>>") + len(">>>>>")):
        with pytest.raises(EditError):
            parse(BLOCKS + block[:cut])


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ("<<<<<<< FILE a.py\nx\n" + BLOCKS, "has no `>>>>>>> END`"),
        ("<<<<<<< EDIT a.py\nx\n>>>>>>> END", "exactly one"),
        ("<<<<<<< EDIT a.py\nx\n======= REPLACE\ny\n======= REPLACE\nz\n>>>>>>> END", "exactly one"),
        ("<<<<<<< FILE a.py\nx\n======= REPLACE\ny\n>>>>>>> END", "Use EDIT"),
        ("a.py\n<<<<<<< SEARCH\nx\n=======\ny\n>>>>>>> REPLACE", "not part of"),
        ('<<<<<<< FILE a.py\nBANNER = """\n>>>>>>>\n"""\n>>>>>>> END', "not part of"),
    ],
)
def test_a_malformed_block_is_refused_with_the_reason(reply, message):
    with pytest.raises(EditError, match=message):
        parse(reply)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(edits | st.builds(Command, texts, st.booleans()), max_size=4))
def test_commands_come_apart_from_edits(blocks):
    rest, commands = split_commands("".join(map(render, blocks)))
    assert [*parse(rest)[1], *commands] == sorted(blocks, key=lambda block: isinstance(block, Command))


@pytest.mark.parametrize("block", ["<<<<<<< RUN ls\n>>>>>>> END", "<<<<<<< RUN\n```bash\nls\n```\n>>>>>>>"])
def test_a_command_may_be_untidy(block):
    assert split_commands(block)[1] == [Command("ls\n")]
