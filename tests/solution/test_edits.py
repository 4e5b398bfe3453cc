import random

import pytest

from mars_ray.solution.blocks import Delete, EditError, Replace, Write
from mars_ray.solution.edits import MAX_CHARACTERS, apply
from mars_ray.solution.files import diff, fingerprint

SOURCE = "def fit(x):\n    n = 100  # trees\n    if x:\n        rate = 0.5\n    return model(n, depth=3)\n"


def replace(find, text, source=SOURCE):
    return apply({"m.py": source}, [Replace("m.py", find, text)])["m.py"]


@pytest.mark.parametrize("seed", range(60))
def test_a_reply_applies_whole_or_not_at_all(seed):
    rng = random.Random(seed)
    files = {f"{name}.py": "".join(f"{name}{i} = 0\n" for i in range(5)) for name in "abc"}
    before, expected, edits = dict(files), dict(files), []
    for step in range(1, rng.randint(2, 8)):
        path = rng.choice([*expected, f"new{step}.py"])
        if path not in expected or rng.random() < 0.2:
            edits.append(Write(path, f"w{step} = 0\n"))
            expected[path] = f"w{step} = 0\n"
        elif path in files and rng.random() < 0.2:
            edits.append(Delete(path))
            del expected[path]
        else:
            line = rng.choice(expected[path].splitlines(keepends=True))
            edits.append(Replace(path, line, f"r{step} = 1\n"))
            expected[path] = expected[path].replace(line, f"r{step} = 1\n")
    assert apply(files, edits) == expected
    bad = rng.choice([Replace("a.py", "absent\n", ""), Delete("absent.py"), Write("../out.py", "")])
    edits.insert(rng.randint(0, len(edits)), bad)
    with pytest.raises(EditError):
        apply(files, edits)
    assert files == before


@pytest.mark.parametrize(
    ("find", "source"),
    [
        ("a = 1\n", "a = 1\na = 1\n"),
        ("a\n", "  a\n    a\n"),
        ("f(1)", "f(1) + f(1)\n"),
        ("1, 1", "[1, 1, 1]\n"),
    ],
)
def test_a_block_that_matches_twice_is_refused(find, source):
    with pytest.raises(EditError, match="occur 2 times"):
        replace(find, "b\n", source)


def test_a_block_that_matches_nowhere_is_refused_with_the_nearest_lines():
    with pytest.raises(EditError, match="nearest") as error:
        replace("return model(n, depht=3)\n", "", "pass\n" * 50 + SOURCE + "pass\n" * 50)
    assert "    return model(n, depth=3)" in str(error.value)
    assert len(str(error.value)) < 200


@pytest.mark.parametrize(
    "edits",
    [
        [],
        [Replace("m.py", "if x:\n", "if x:\n")],
        [Write("m.py", SOURCE)],
        [Write("new.py", "x\n"), Delete("new.py")],
    ],
)
@pytest.mark.parametrize("source", [SOURCE, SOURCE.replace("\n", "\r\n"), SOURCE.replace("\n", "\r\n", 1)])
def test_edits_that_change_nothing_are_refused(edits, source):
    with pytest.raises(EditError, match=r"change nothing|no FILE"):
        apply({"m.py": source}, edits)


def test_a_change_to_comments_or_layout_alone_keeps_the_fingerprint():
    same = SOURCE.replace("# trees", "").replace("\n", "\r\n")
    assert fingerprint({"m.py": same}) == fingerprint({"m.py": SOURCE})
    others = [
        {"m.py": SOURCE},
        {"n.py": SOURCE},
        {"m.py": replace("100", "200")},
        {"m.py": "("},
        {"m.py": "["},
    ]
    assert len(set(map(fingerprint, others))) == len(others)


@pytest.mark.parametrize("indent", ["", "  ", "    ", "        "])
def test_a_block_at_another_indentation_is_shifted(indent):
    find, text = (
        f"{indent}if x:\n{indent}    rate = 0.5\n",
        f"{indent}if x:\n{indent}    go()\n{indent}end()\n",
    )
    assert replace(find, text) == SOURCE.replace("rate = 0.5", "go()\n    end()")


def test_indentation_that_no_shift_explains_is_refused():
    with pytest.raises(EditError, match="indentation"):
        replace("if x:\nrate = 0.5\n", "if x:\nrate = 1\n")


def test_the_line_at_the_given_indentation_wins():
    assert replace("  a\n", "  b\n", "a\n  a\n") == "a\n  b\n"


@pytest.mark.parametrize(("source", "expected"), [("a\r\nb \r\n", "c\r\nd\r\n"), ("a\nb", "c\nd")])
def test_a_file_keeps_its_line_ends(source, expected):
    assert replace("a\nb\n", "c\nd\n", source) == expected


def test_part_of_a_line_is_replaced():
    assert replace("depth=3\n", "depth=4\n") == SOURCE.replace("depth=3", "depth=4")


def test_lines_added_after_part_of_a_line_get_its_indentation():
    assert replace("n = 100\n", "k = 2\nn = 50\n") == SOURCE.replace("n = 100", "k = 2\n    n = 50")


@pytest.mark.parametrize("find", ["n = 1", "ate = 0.5", "rate = 0", "rate = 0.", "5", " \n"])
def test_part_of_a_word_or_number_is_no_match(find):
    with pytest.raises(EditError):
        replace(find, "7")


@pytest.mark.parametrize(
    "path",
    [
        "../a",
        "/a",
        "a/../../b",
        "a//b",
        "a/",
        "",
        ".git/config",
        "a/.GIT/b",
        "a\\b",
        "a\0",
        "\ud800",
        "a" * 300,
    ],
    ids=range(12),
)
def test_paths_stay_inside_the_repository(path):
    with pytest.raises(EditError, match="plain relative path"):
        apply({}, [Write(path, "x\n")])


@pytest.mark.parametrize("edit", [Write("data/x", ""), Delete("eval/run.py"), Write("eval", "")])
def test_locked_paths_stay_as_they_are(edit):
    files, locked = {"eval/run.py": "x\n"}, ["data/", "eval/run.py"]
    with pytest.raises(EditError, match="may not be changed"):
        apply(files, [edit], locked)
    assert "database.py" in apply(files, [Write("database.py", "")], locked)


@pytest.mark.parametrize("path", ["a", "a/b/c"])
def test_no_path_is_both_a_file_and_a_folder(path):
    with pytest.raises(EditError, match="cannot both exist"):
        apply({"a/b": ""}, [Write(path, "")])


def test_a_solution_has_a_size_limit():
    with pytest.raises(EditError, match="at most"):
        apply({"a": "x"}, [Write("b", "x" * MAX_CHARACTERS)])


def test_a_diff_shows_changed_new_and_deleted_files():
    lines = diff({"a": "1\n", "b": "2\n", "same": "0\n"}, {"a": "3\n", "c": "4\n", "same": "0\n"}).split("\n")
    assert [line for line in lines if len(line) == 2] == ["-1", "+3", "+4"] and "--- a/b is removed" in lines


def test_lines_that_follow_the_end_of_a_line_keep_their_own_indentation():
    files = {"a.py": "x = f(\n    1, 2)\n"}
    assert apply(files, [Replace("a.py", "2)\n", "3)\ny = 4\n")]) == {"a.py": "x = f(\n    1, 3)\ny = 4\n"}
