import io
import tarfile
import zipfile

import py7zr
import pytest
from problem.builders import (
    column,
    examples,
    kaggle,
    put,
    read,
    solve,
    threshold,
    to_csv,
    tree,
    without,
    write,
)

from mars_ray.errors import InputError

TRAIN, TEST = examples(), examples(20, start=101)
ANSWERS = [row["y"] for row in TEST]


def kaggle_but(data, files):
    """The usual four files, with these replaced or, for None, removed."""
    kaggle(data, TRAIN, TEST)
    for name, content in files.items():
        (data / name).unlink(missing_ok=True)
        if isinstance(content, list):
            write(data / name, content)
        elif content:
            put(data, {name: content})


def seven_zipped(files):
    with py7zr.SevenZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(content, name)
    return buffer.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content.encode()))
    return file.getvalue()


def pictures(rows, name):
    """Each file holds its row's x."""
    return {name.format(**row): row["x"] for row in rows}


@pytest.fixture
def from_files(scratch):
    def score(task, name="file", inside=""):
        folder = task.views[0].build(scratch)
        return task.score(
            [solve(folder, lambda r: threshold({"x": (folder / r[name] / inside).read_text()}))]
        )

    return score


def test_the_submission_has_the_users_ids_and_order(make, attempt, data):
    kaggle(data, TRAIN, TEST)
    write(data / "sample_submission.csv", [{"ID": row["id"], "Prediction": 0} for row in TEST[::-1]])
    scored = attempt(make(), threshold)
    assert scored.score == 1
    assert read(scored.submission) == [{"ID": row["id"], "Prediction": row["y"]} for row in TEST[::-1]]


@pytest.mark.parametrize("lacking", ["train test", "train", "test", "train test sample_submission", ""])
def test_ids_may_be_absent_or_collide(make, attempt, data, scratch, lacking):
    test = [row | {"id": f"{number:05}"} for number, row in enumerate(TEST, 1)]
    kaggle(data, TRAIN, test)
    for name in lacking.split():
        write(data / f"{name}.csv", without(read(data / f"{name}.csv"), "id"))
    task = make()
    scored = attempt(task, threshold)
    assert scored.score == 1
    assert read(scored.submission) == without(test, "x", "id" * ("sample" in lacking))
    folder = task.views[0].build(scratch)
    assert len({*column(folder / "train.csv", "id"), *column(folder / "test.csv", "id")}) == 120


def test_a_submission_keyed_by_two_columns(make, attempt, data):
    train, test = (
        [
            {"shop": f"s{n % 4}", "item": str(n // 4), "x": row["x"], "y": row["y"]}
            for n, row in enumerate(rows)
        ]
        for rows in (TRAIN, TEST)
    )
    kaggle(data, train, test)
    write(data / "sample_submission.csv", [row | {"y": 0} for row in without(test[::-1], "x")])
    assert read(attempt(make(), threshold).submission) == without(test[::-1], "x")


def test_a_bare_table_is_scored_on_its_own_rows(make, attempt, data):
    write(data / "loans.csv", TRAIN)
    task = make(data=data / "loans.csv", target="Y")
    assert (task.facts.has_test, task.facts.validation_rows, attempt(task, threshold).score) == (False, 20, 1)


def test_a_table_may_mark_its_own_test_rows(make, attempt, data):
    write(data / "all.csv", [row | {"set": "test" if row in TEST else "train"} for row in TEST + TRAIN])
    assert read(attempt(make(target="y"), threshold).submission) == without(TEST, "x")


def test_free_text_answers(make, attempt, data):
    kaggle(data, [row | {"y": f"it is, {row['x']}"} for row in TRAIN], TEST, {"y": ""})
    task = make()
    scored = attempt(task, lambda row: f"it is, {row['x']}")
    assert (task.facts.layout.prediction, scored.score) == ("other", 1)
    assert column(scored.submission, "y") == [f"it is, {row['x']}" for row in TEST]


def test_features_and_labels_in_separate_tables_without_a_sample(make, attempt, data):
    write(data / "X_train.csv", without(TRAIN, "y"))
    write(data / "y_train.csv", without(TRAIN[::-1], "x"))
    write(data / "X_test.csv", without(TEST, "y"))
    scored = attempt(make(), threshold)
    assert (scored.score, column(scored.submission, "y")) == (1, ANSWERS)


def test_rows_that_the_label_table_lacks_are_left_out(make, data):
    write(data / "X_train.csv", without(TRAIN, "y"))
    write(data / "y_train.csv", without(TRAIN[3:], "x"))
    assert make(target="y").facts.notes == ["Rows without a label are left out: 3."]


def test_one_probability_column_per_class(make, attempt, data):
    def label(x):
        return "abc"[int(x * 3)]

    kaggle(data, examples(label=label), TEST, {"is_c": 0.3, "is_a": 0.3, "is_b": 0.3})
    task = make()
    scored = attempt(task, lambda row: {f"is_{c}": int(c == label(float(row["x"]))) for c in "abc"})
    assert (task.facts.metric, task.facts.layout.classes) == ("log_loss", ["c", "a", "b"])
    assert scored.score == pytest.approx(0, abs=1e-9)
    assert scored.submission.startswith(b"id,is_c,is_a,is_b\n")


def test_several_targets(make, attempt, data):
    kaggle(data, [row | {"y": row["x"], "z": row["x"]} for row in TRAIN], TEST, {"y": 0, "z": 0})
    assert attempt(make(), lambda row: {"y": row["x"], "z": float(row["x"]) + 1}).score == pytest.approx(0.5)


def test_the_description_names_the_positive_class(make, data):
    train = examples(label=lambda x: "bad" if x > 0.5 else "good")
    kaggle(data, train, TEST, {"y": 0.5}, "Give the probability that a loan is bad.")
    assert make().facts.layout.classes == ["good", "bad"]


def test_unlabelled_rows_a_lone_class_and_odd_spellings_do_not_stop_a_run(make, data, scratch):
    train = examples(label=lambda x: "yes" if x > 0.5 else "no")
    for row, label in zip(train, ["", "NA", "maybe", "YES", " no "], strict=False):
        row["y"] = label
    kaggle(data, train, TEST, {"y": "no"})
    task = make(folds=3)
    assert task.facts.notes == [
        "In the target 'y', spellings of one class are joined: 'YES' as 'yes'.",
        "Rows without a label are left out: 2.",
    ]
    for view in task.views:
        assert set(column(view.build(scratch) / "train.csv", "y")) == {"maybe", "no", "yes"}


@pytest.mark.parametrize(
    "codes",
    [
        ("250.1", "250.10", "401"),
        ("01", "1", "2"),
        ("1_11", "11_1", "2"),
        ("AA", "Aa", "aa"),
        ("RrYy", "RRYY", "rryy"),
    ],
)
def test_codes_that_look_alike_stay_apart(make, attempt, data, codes):
    kaggle(data, examples(label=lambda x: codes[int(x * 3)]), TEST, {"y": codes[0]})
    scored = attempt(make(metric="accuracy"), lambda row: codes[int(float(row["x"]) * 3)])
    assert column(scored.submission, "y") == [codes[int(float(row["x"]) * 3)] for row in TEST]


def test_a_class_may_be_named_like_a_missing_label(make, data):
    kaggle(data, examples(label=lambda x: ["EU", "NA", "AS"][int(x * 3)]), TEST, {"y": "EU"})
    assert make(missing_labels=[]).facts.layout.classes == ["AS", "EU", "NA"]
    assert make(missing_labels="NA").facts.layout.classes == ["AS", "EU"]
    write(data / "sample_submission.csv", [{"id": row["id"], "EU": 1, "NA": 0, "AS": 0} for row in TEST])
    assert make().facts.layout.classes == ["EU", "NA", "AS"]


@pytest.mark.parametrize("packing", ["folders", "zip", "tar", "nested", "unlisted"])
def test_files_named_by_id(make, from_files, data, packing):
    test = [row | {"id": f"{number:05}"} for number, row in enumerate(TEST, 1)]  # the same names as in train/
    write(data / "train_labels.csv", without(TRAIN, "x"))
    if packing != "unlisted":
        write(data / "sample_submission.csv", [{"id": row["id"], "y": 0} for row in test])
    loose = pictures(TRAIN, "train/{id}.png") | pictures(test, "test/{id}.png")
    zips = {"train.zip": zipped(pictures(TRAIN, "{id}.png")), "test.zip": zipped(pictures(test, "{id}.png"))}
    packed = {"zip": zips, "tar": {"images.tar.gz": tarred(loose)}, "nested": {"all.zip": zipped(zips)}}
    put(data, packed.get(packing, loose))
    scored = from_files(make())
    assert (scored.score, read(scored.submission)) == (1, without(test, "x"))


def test_a_folder_per_row(make, from_files, data):
    write(data / "train.csv", without(TRAIN, "x"))
    write(data / "sample_submission.csv", [{"id": row["id"], "y": 0} for row in TEST])
    put(data, pictures(TRAIN, "train/{id}/scan/1.dcm") | pictures(TEST, "test/{id}/scan/1.dcm"))
    assert column(from_files(make(), inside="scan/1.dcm").submission, "y") == ANSWERS


@pytest.mark.parametrize("layout", ["class folders", "paths in a table", "names"])
def test_neither_folders_nor_file_names_give_labels_away(make, from_files, data, scratch, layout):
    name = "train/class{y}.{id}.jpg" if layout == "names" else "train/{y}/class{y}_{id}.jpg"
    put(data, pictures(TRAIN, name) | pictures(TEST, "test/{id}.jpg"))
    write(data / "sample_submission.csv", [{"id": row["id"], "y": 0} for row in TEST])
    if layout == "names":
        write(data / "train.csv", [{"id": "class{y}.{id}".format(**row), "y": row["y"]} for row in TRAIN])
    if layout == "paths in a table":
        write(data / "train.csv", [{"id": r["id"], "file": name.format(**r), "y": r["y"]} for r in TRAIN])
        write(data / "test.csv", [{"id": r["id"], "file": f"test/{r['id']}.jpg"} for r in TEST])
    before = tree(data)
    task = make()
    scored = from_files(task)
    assert (scored.score, column(scored.submission, "y")) == (1, ANSWERS)
    folder = task.views[0].build(scratch)
    assert "class" not in str(tree(folder))
    assert {path.name for path in folder.rglob("*") if path.is_dir()} == {"train", "test"}
    assert not any(path.is_symlink() for path in folder.rglob("*"))
    assert tree(data) == before


@pytest.mark.parametrize(
    ("files", "settings", "message"),
    [
        ({"train.csv": "id,x,y\n"}, {}, "train.csv has a header but no rows"),
        ({"train.csv": [row | {"y": 1} for row in TRAIN]}, {}, "only one class"),
        ({"train.csv": TRAIN + TRAIN[:1]}, {}, "train.csv has duplicate ids in column 'id': '00001'"),
        ({"test.csv": without(TEST + TEST[:1], "y")}, {}, "test.csv has duplicate ids"),
        ({"test.csv": without(TEST[1:], "y")}, {}, "does not match test.csv: only one has '00101'"),
        ({"more.7z": b"7z cut short"}, {}, "more.7z is corrupt"),
        ({"more.7z": seven_zipped({"big": bytes(2000)})[:-9]}, {}, "more.7z is corrupt"),
        ({"more.zip": b"PK\3\4 cut short"}, {}, "more.zip is corrupt"),
        ({"more.zip": zipped({"../outside.txt": "x"})}, {}, "path outside itself"),
        ({"more.tar.gz": tarred({"/outside.txt": "x"})}, {}, "path outside itself"),
        ({"a.zip": zipped({"b.zip": zipped({"c.zip": zipped({"d": ""})})})}, {}, "nested more than 2 deep"),
        ({"train.csv": examples(label=lambda x: ["EU", "NA", "AS"][int(x * 3)])}, {}, "task.missing_labels"),
        ({"description.md": "Scored by MAPE."}, {}, "names mape, but .* holds zeros"),
        ({"train.csv": examples(label=lambda x: x - 0.5)}, {"goal": "Judged on RMSLE."}, "holds negative"),
        ({}, {"metric": "rsme", "higher_is_better": False}, "no metric 'rsme'. Did you mean rmse"),
        (
            {"train.csv": examples(label=lambda x: ["a b", "a", "b"][int(x * 3)])},
            {"metric": "macro_f1"},
            "sets of tags",
        ),
        ({}, {"positive_class": "yes"}, "positive_class must be one of '0', '1'"),
        ({}, {"positive_class": "1", "metric": "rmse"}, "positive_class has no use"),
        ({}, {"folds": 4, "validation_share": 0.3}, "cannot each hold"),
        (
            {"train.csv": [r | {"g": n % 3} for n, r in enumerate(TRAIN)]},
            {"folds": 5, "split_column": "g"},
            "make only 3",
        ),
        ({"valid.csv": examples(20, start=201)}, {"validation_share": 0.1}, "names its own validation rows"),
        ({}, {"horizon": 3}, "needs its column"),
        (
            {
                "train.csv": without(TRAIN, "y"),
                "labels.csv": [row | {"id": int(row["id"])} for row in without(TRAIN[:9], "x")]
                + without(TRAIN[9:], "x"),
            },
            {},
            "train.csv has the id '00001' where labels.csv has '1'",
        ),
        ({}, {"target": "price"}, "no column 'price'"),
        ({}, {"split_column": "shop"}, "task.split_column: train.csv has no 'shop'"),
        ({}, {"split": "group"}, "needs its column"),
        ({}, {"metric": "rmse", "higher_is_better": True}, "contradicts rmse"),
        ({"train.csv": examples(label=lambda x: "ab"[x > 0.5])}, {"metric": "mae"}, "not numbers: '[ab]'"),
        ({}, {"data": "no/such/folder"}, "there is no folder or file"),
        ({}, {"scorer": "no/such.py"}, "task.scorer: there is no file"),
    ],
    ids=range(30),
)
def test_bad_input_is_named_by_the_survey(look, data, files, settings, message):
    kaggle_but(data, files)
    with pytest.raises(InputError, match=message):
        look(**settings)


def test_a_listed_file_that_is_missing(look, data):
    write(data / "train.csv", without(TRAIN, "x"))
    put(data, pictures(TRAIN[:-1], "images/{id}.png"))
    with pytest.raises(InputError, match=r"names files that are not in task\.data: '00100'"):
        look(target="y")


def in_classes(classes, suffixes):
    return {f"train/{c}/{n}.{suffixes[n % len(suffixes)]}": "x" for c in classes for n in range(9)}


@pytest.mark.parametrize(
    ("files", "why"),
    [
        (in_classes(["beaker", "flask", "test_tube"], ["png"]), "train/test_tube could be a class"),
        (in_classes("ab", ["wav", "wav", "mp3"]), "files of another kind: 'train/a/2.mp3'"),
        ({"2023/train.csv": to_csv(TRAIN), "2024/train.csv": to_csv(TEST)}, "several tables could hold"),
        (
            {"all.csv": to_csv([r | {"split": ["train", "test", ""][n % 3]} for n, r in enumerate(TRAIN)])},
            "'split' seems to mark test rows",
        ),
        (
            {
                f"{kind}_{part}.csv": to_csv(without(rows, other))
                for part, rows in (("train", TRAIN), ("val", TEST))
                for kind, other in ("Xy", "yx")
            },
            "the labels of X_val.csv",
        ),
    ],
    ids=range(5),
)
def test_a_layout_that_would_lose_rows_goes_to_a_script(look, data, files, why):
    put(data, files)
    found = look(goal="Predict y.", target=None if len(files) > 4 else "y")
    assert why in found.why


def test_notes_and_annotations_in_class_folders_are_not_lost_rows(make, data):
    images = in_classes("ab", ["png", "jpg"])
    put(data, images | {"train/a/list.txt": ""} | {f"train/b/{n}.xml": "" for n in range(9)})
    put(data, {name.replace("train", "val"): "x" for name in images} | {"test/1.png": "x"})
    assert "18 of the 36 labelled rows" in make().facts.measured


def test_7z_archives_and_an_unnamed_index_in_the_sample(make, attempt, data):
    sample = to_csv([{"": place, "id": row["id"], "y": 0} for place, row in enumerate(TEST)])
    packed = seven_zipped({"train.csv": to_csv(TRAIN)})
    kaggle_but(data, {"train.csv": None, "train.csv.7z": packed, "sample_submission.csv": sample})
    assert read(attempt(make(), threshold).submission) == without(TEST, "x")
