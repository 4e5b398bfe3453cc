"""The script route, with scripted text, through the real sandbox."""

import os
import shutil

import pytest
from problem.builders import column, put, read, stored, to_csv, tree
from recordings import LAYOUT, SCORER, changed, write_recordings

from mars_ray.errors import InputError, ScriptRejected
from mars_ray.problem.data.read.files import DataFiles
from mars_ray.problem.data.score.submission import BadSubmission
from mars_ray.problem.data.scripted.prepare import Preparer
from mars_ray.problem.data.scripted.task import ScriptTask
from mars_ray.problem.data.sealed import assess
from mars_ray.settings import TaskSettings

UNIT = '{"id": path.name, "file": path}'
FILTER = 'copy_rows(data / name, out / name, "take", ids)'
SAMPLED = "    write_sample(ids, out)\n"


@pytest.fixture
def signals(data):
    return write_recordings(data)


@pytest.fixture
def lay_out(data, signals, scratch, script_sandbox):
    def lay_out(script=LAYOUT, score=None, seconds=600, **settings):
        files = DataFiles(data, scratch)
        preparer = Preparer(TaskSettings(data=data, **settings), "", files, script_sandbox, seconds)
        return preparer.prepare({"layout.py": script} | ({"score.py": score} if score else {}))

    return lay_out


def seen(view, step, scratch):
    """What a step's input/ holds: each file's path."""
    links = {name[6:]: path for name, path in view.links(step, scratch, lambda folder: folder).items()}
    inner = {
        f"{name}/{own}": path / own for name, path in links.items() if path.is_dir() for own in tree(path)
    }
    return inner | {name: path for name, path in links.items() if path.is_file()}


def takes(view, step, scratch):
    return {name.split("/")[1] for name in seen(view, step, scratch) if "/" in name}


def solve(view, scratch, slope=2.0, shift=0.0):
    files, rows = seen(view, "test", scratch), []
    for row in column(files["sample_submission.csv"], "row"):
        take, band = row.split("_")
        signal = float(files[f"test/{take}/signal.txt"].read_text().split()["ab".index(band)])
        rows.append({"row": row, "level": slope * signal + shift})
    return to_csv(rows[::-1])


def attempt(task, scratch, **options):
    return task.score([solve(view, scratch, **options) for view in (*task.views, task.ahead) if view])


def test_units_are_withheld_sealed_and_scored_and_the_script_never_runs_again(
    lay_out, data, signals, scratch, tmp_path, script_sandbox
):
    before = tree(data)
    lay_out().save(saved := tmp_path / "saved")
    shutil.rmtree(scratch)
    (saved / "layout.py").write_text("raise SystemExit(1)")
    task = ScriptTask.load(saved, script_sandbox, scratch)
    (search,), (sealed,) = task.views, task.refit_views
    parts = [takes(search, "train", scratch), takes(search, "test", scratch), takes(sealed, "test", scratch)]
    assert list(map(len, parts)) == [82, 20, 18] and set.union(*parts) == takes(task.full, "train", scratch)
    assert takes(sealed, "train", scratch) == parts[0] | parts[1]
    files = seen(search, "train", scratch)
    assert set(column(files["labels.csv"], "take")) == parts[0] >= set(column(files["marks.csv"], "take"))
    assert set(column(files["marks.csv"], "mark")) == {"NA"}
    assert {name.split("/")[0] for name in seen(search, "test", scratch)} == {
        "test",
        "bands.csv",
        "sample_submission.csv",
    }
    for name, path in (seen(task.full, None, scratch) | seen(search, "test", scratch)).items():
        assert name == "sample_submission.csv" or path.stat().st_ino in {
            p.stat().st_ino for p in data.rglob("*")
        }

    scored = attempt(task, scratch)
    assert scored.score == pytest.approx(1) and task.facts.perfect == 0 < task.facts.baseline
    assert {row["row"]: float(row["level"]) / 2 for row in read(scored.submission)} == signals
    assert column(scored.submission, "row") == list(signals)
    leader = stored(tmp_path, {1: scored.predictions})[1]
    final = assess(task, [[[solve(sealed, scratch, shift=1)]]], [1], leader, "so")
    assert (
        final.interval[0] < 2**0.5 < final.interval[1] < final.baseline
        and "in 18 independent units" in final.method
    )
    assert tree(data) == before
    (data / "train" / min(parts[0]) / "signal.txt").write_text("other")
    with pytest.raises(InputError, match="has changed"):
        ScriptTask.load(saved, script_sandbox, scratch)


@pytest.mark.parametrize("score", [None, SCORER])
def test_folds_are_scored_and_blended(lay_out, scratch, tmp_path, score):
    task = lay_out(score=score, folds=2, sealed_share=0)
    assert len(task.validation.rows) == 240 and not task.refit_views
    nodes = {shift: attempt(task, scratch, shift=shift) for shift in (2, -2)}
    assert nodes[2].score == pytest.approx(3 if score else 5**0.5, abs=0.2)
    blend = task.blend(
        stored(tmp_path, {n: each.predictions for n, each in nodes.items()}), bool, tmp_path / "b.csv"
    )
    assert blend.score == pytest.approx(1, abs=0.05)
    with pytest.raises(BadSubmission, match=r"lacks ids of input/sample_submission\.csv"):
        task.read(task.ahead, solve(task.ahead, scratch).replace(b"_a", b"_c"))


def test_groups_and_copies_stay_together(lay_out, data, scratch):
    names = sorted(os.listdir(data / "train"))
    for first, second in zip(names[:40], names[80:], strict=True):
        shutil.copyfile(data / "train" / first / "signal.txt", data / "train" / second / "signal.txt")
    task = lay_out(changed(UNIT, UNIT[:-1] + ', "group": sorted(path.parent.iterdir()).index(path) // 4}'))
    for view in (*task.views, *task.refit_views):
        held = {names.index(take) for take in takes(view, "test", scratch)}
        assert held and all({n ^ 1, n ^ 2, *[n + 80] * (n < 40), *[n - 80] * (n >= 80)} <= held for n in held)


def test_by_time_the_latest_units_are_withheld_for_one_horizon(lay_out, data, scratch):
    task = lay_out(changed(UNIT, UNIT[:-1] + ', "time": path.name[1:]}', more="HORIZON = 7"))
    names = sorted(os.listdir(data / "train"))
    found = [
        sorted(takes(v, step, scratch))
        for v in (*task.views, *task.refit_views)
        for step in ("train", "test")
    ]
    assert found == [names[:-14], names[-14:-7], names[:-7], names[-7:]]


def test_units_may_be_kept_for_training_or_named_for_validation(lay_out, scratch):
    task = lay_out(changed(UNIT, UNIT[:-1] + ', "split": "train" if path.name < "t6" else None}'))
    assert min(takes(task.views[0], "test", scratch) | takes(task.refit_views[0], "test", scratch)) >= "t6"
    task = lay_out(changed(UNIT, UNIT[:-1] + ', "split": "train" if path.name < "t6" else "validation"}'))
    assert (
        max(takes(task.refit_views[0], "train", scratch)) < "t6" <= min(takes(task.views[0], "test", scratch))
    )


def test_two_units_are_enough_but_leave_none_to_seal(data, scratch, script_sandbox):
    write_recordings(data, count=2, tested=1)
    preparer = Preparer(TaskSettings(data=data), "", DataFiles(data, scratch), script_sandbox, 600)
    task = preparer.prepare({"layout.py": LAYOUT})
    assert attempt(task, scratch).score == pytest.approx(1)
    assert not task.refit_views and "too few" in task.facts.warnings[0]


def test_a_withheld_file_is_copied_where_its_time_would_give_the_label_away(lay_out, data, scratch):
    for take in (data / "train").iterdir():
        os.utime(take, (0, 10**6 * (int(take.name[-1]) % 2) + int(take.name[1:])))
    task = lay_out(changed(UNIT, UNIT[:-1] + ', "label": int(path.name[-1]) % 2}'))
    counts = {
        step: {p.stat().st_nlink > 1 for n, p in seen(task.views[0], step, scratch).items() if "/" in n}
        for step in ("train", "test")
    }
    assert counts == {"train": {True}, "test": {False}}


def test_with_no_test_data_the_answer_is_the_model(lay_out, data, scratch):
    shutil.rmtree(data / "test")
    (data / "sample_submission.csv").unlink()
    script = changed('"sample_submission.csv", ["test"]', "None, []")
    assert attempt(lay_out(script), scratch).submission is None
    with pytest.raises(ScriptRejected, match="write_new must ask for the same rows"):
        lay_out(script.replace('"test")), out)', '"test"))[1:], out)'))


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (changed(UNIT, "path.oops"), "(?s)units failed.*no attribute 'oops'"),
        (changed(UNIT, '{"id": 1}'), "duplicate ids"),
        (changed(UNIT, '{"id": path.name, "file": "labels.csv"}'), "several units name one file"),
        (changed("KEYS, PREDICTION", "KEY, PREDICTION"), "KEYS: Field required"),
        (changed('["bands.csv"]', '["gone.csv"]'), "'gone.csv', which is not in the data"),
        (changed('"rmse"', '"worst"'), "not built in.*write score.py"),
        (
            changed('link(data / "test", out / "test")', 'os.symlink("/etc/passwd", out / "test")'),
            "no file of the data",
        ),
        (changed('"test")), out)', '"test"))[1:], out)'), "not like the user's.*has 20 rows"),
        (changed(SAMPLED, "    ids = ids[1:]\n" + SAMPLED), "has no row for 1 of"),
        (changed("levels[t, b]", '"?"'), r"answers.csv has '\?' in column 'level'"),
        (changed("levels[t, b]", "0"), "does not tell the true answers from the sample"),
        # It would leave data out.
        (changed('"labels.csv", "marks.csv"', '"labels.csv",'), "no view gets marks.csv"),
        (
            changed('link(data / "train" / take, out / "test" / take)', "pass"),
            "write_test gives nothing like it",
        ),
        (changed('"take", ids)', '"take" if name < "m" else "mark", ids)'), "keeps no row of marks.csv"),
        # Its answers are not their rows'.
        (
            changed("levels[t, b], t) for t in ids", "levels[u, b], t) for t, u in zip(ids, sorted(ids))"),
            "change when",
        ),
        # It leaks.
        (
            changed(
                UNIT,
                UNIT[:-1] + ', "label": path.name[-1] < "5"}',
                SAMPLED,
                "    ids.sort(key=lambda id: id[-1])\n" + SAMPLED,
            ),
            "is sorted by label",
        ),
        (
            changed('"take", ids)', '"take", {*ids, *sorted(os.listdir(data / "train"))[:9]})'),
            "leaves other units in labels",
        ),
        (changed(FILTER, "link(data / name, out / name)"), "write_train links labels.csv, and so does"),
        (changed(FILTER, "shutil.copy(data / name, out)"), "writes the same labels.csv whichever"),
        (
            changed(
                'for take in ids:\n        link(data / "train" / take, out / "train"',
                'for take in os.listdir(data / "train"):\n        link(data / "train" / take, out / "train"',
            ),
            "write_train links train/t",
        ),
        (
            changed(
                '"labels.csv", "marks.csv"', '"labels.csv",', '["bands.csv"]', '["bands.csv", "marks.csv"]'
            ),
            "SHARED holds marks.csv, which is about labelled",
        ),
        (
            changed(SAMPLED, SAMPLED + '    copy_rows(data / "marks.csv", out / "seen.csv", "take", ids)\n'),
            "write_test gives seen.csv",
        ),
        (
            changed(
                SAMPLED,
                SAMPLED + '    for t in ids: (out / "test" / t / "level.txt").write_text(levels[t, "a"])\n',
            ),
            "files like 'test/t.*/level.txt'",
        ),
        (
            changed(
                FILTER,
                FILTER
                + '; rows = [(f"{t}_{b}", v) for t, b, v in csv.reader(open(data / "labels.csv"))]'
                + '; write(out / "all.csv", [("id", "v"), *rows[1:], (len(ids), 0)])',
            ),
            "column 'v' of all.csv gives solutions the withheld answers",
        ),
        (changed(UNIT, UNIT[:-1] + ', "label": path.name < "t5"}'), "give their labels away"),
    ],
    ids=lambda value: value[:30] if len(value) < 99 else "",
)
def test_a_wrong_script_is_refused_with_the_reason(lay_out, scratch, script, reason):
    with pytest.raises(ScriptRejected, match=reason):
        lay_out(script)
    assert not list((scratch / "layouts").iterdir())


def test_a_label_column_in_the_test_part_is_refused(lay_out):
    listing = '    write(out / "test.csv", [("take",), *zip({})])\n'
    new = ("    write_sample(sorted", listing.format('os.listdir(data / "test")') + "    write_sample(sorted")
    assert lay_out(changed(*new, SAMPLED, SAMPLED + listing.format("ids"))).ahead
    with pytest.raises(
        ScriptRejected, match=r"test\.csv must have the same fields.* first has 'band', 'level'"
    ):
        lay_out(
            changed(
                *new, SAMPLED, SAMPLED + '    copy_rows(data / "labels.csv", out / "test.csv", "take", ids)\n'
            )
        )


def test_a_script_that_is_slow_or_copies_files_is_refused(lay_out, data):
    with pytest.raises(ScriptRejected, match="too slow, and was killed after 5 seconds"):
        lay_out(changed(more="import time; time.sleep(60)"), seconds=10)
    for place, take in enumerate((data / "train").iterdir()):
        put(take, {"signal.txt": b"1 2 %d" % place + b" " * 200_000})
    with pytest.raises(ScriptRejected, match=r"copies files such as train/t\d+/signal.txt"):
        lay_out(
            changed(
                'link(data / "train" / take, out / "train"',
                'shutil.copytree(data / "train" / take, out / "train"',
            )
        )


def test_the_scorer_and_the_users_settings_are_checked(lay_out, tmp_path):
    with pytest.raises(ScriptRejected, match="lower should be better"):
        lay_out(score=SCORER.replace("print(", "print(-"))
    with pytest.raises(ScriptRejected, match=r"marks\.csv has 'Mark', which the user keeps from solutions"):
        lay_out(exclude="Mark")
    with pytest.raises(ScriptRejected, match="each unit needs its time"):
        lay_out(split="time")
    put(tmp_path, {"worst.py": SCORER})
    assert lay_out(scorer=tmp_path / "worst.py", higher_is_better=False).facts.metric == "worst"


def test_a_shared_file_may_also_be_linked_and_a_given_column_is_carried(lay_out, data, scratch):
    sample = read(data / "sample_submission.csv")
    put(
        data,
        {
            "sample_submission.csv": to_csv(
                [{"": 7, "row": r["row"], "text": "a, b", "level": 0} for r in sample]
            )
        },
    )
    wide = '[("row", "level"), *((f"{t}_{b}", 0)', '[("", "row", "text", "level"), *((0, f"{t}_{b}", "", 0)'
    linked = SAMPLED, SAMPLED + '    link(data / "bands.csv", out / "bands.csv")\n'
    submission = attempt(lay_out(changed(*wide, *linked, '["row"]', '["row", "text"]')), scratch).submission
    assert submission.startswith(f',row,text,level\n7,{sample[0]["row"]},"a, b",'.encode())
