"""Small generated tasks, and stand-ins for solutions."""

import csv
import io
import random
from pathlib import Path


def write(path, rows, **dialect):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(to_csv(rows, **dialect))


def to_csv(rows, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **{"lineterminator": "\n", **dialect})
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def read(source):
    data = source.read_bytes() if isinstance(source, Path) else source
    return list(csv.DictReader(io.StringIO(data.decode(), newline="")))


def column(source, name):
    return [row[name] for row in read(source)]


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def stored(folder, contents):
    """Writes each value to a file, and returns the paths under the same keys."""
    put(folder, {str(key): content for key, content in contents.items()})
    return {key: folder / str(key) for key in contents}


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def without(rows, *names):
    return [{name: cell for name, cell in row.items() if name not in names} for row in rows]


def examples(count=100, label=lambda x: int(x > 0.5), start=1):
    """x is distinct in every row, so tests can follow a row through any view, and it determines y."""
    draws = random.Random(start).sample(range(1, 9999), count)
    return [
        {"id": f"{start + index:05}", "x": f"{draw / 10000:.4f}{start % 9}", "y": str(label(draw / 10000))}
        for index, draw in enumerate(draws)
    ]


def kaggle(folder, train, test, guess=None, goal="Predict y."):
    """Writes the usual four files. `test` holds its answers, which are left out."""
    guess = guess or {"y": "0"}
    key = next(iter(test[0]))
    write(folder / "train.csv", train)
    write(folder / "test.csv", without(test, "y", *guess))
    write(folder / "sample_submission.csv", [{key: row[key], **guess} for row in test])
    (folder / "description.md").write_text(goal)


def solve(folder, predict):
    """A submission with predict(row) for each row of a view's test.csv."""
    key, *outputs = read(folder / "sample_submission.csv")[0]
    rows = []
    for row in read(folder / "test.csv"):
        guess = predict(row)
        rows.append({key: row[key], **(guess if isinstance(guess, dict) else {outputs[0]: guess})})
    return to_csv(rows)


def threshold(row):
    return int(float(row["x"]) > 0.5)
