import pytest

from mars_ray.search.lessons import Lesson, citations, revised_window, window

POOL = [Lesson(id=f"S{n}", pool="solution", text="", expansion=n, node=n) for n in range(1, 13)]


@pytest.mark.parametrize(("k_m", "expected"), [(0, []), (2, POOL[10:]), (30, POOL)])
def test_the_window_holds_the_newest_lessons_oldest_first(k_m, expected):
    assert window(POOL, k_m) == expected


@pytest.mark.parametrize(
    ("prose", "cited"),
    [
        ("Deeper trees.\nLessons: S2, S1, S2", ["S1", "S2"]),
        ("**Lessons used**: [S12]", ["S12"]),
        ("lessons: S3, S99, D1", ["S3"]),
        ("Read the data from S3.\nLessons: none\nThen write to S3.", []),
        ("No such line, though S1 is named.", []),
    ],
)
def test_a_citation_is_a_shown_id_on_the_lessons_line(prose, cited):
    assert citations(prose, POOL) == cited


def test_corrected_and_uncited_lessons_make_room_first():
    pool = [*POOL[:-1], POOL[-1].model_copy(update={"corrects": "S2"})]
    assert [each.id for each in revised_window(pool, 4, {"S1", "S2"})] == ["S1", "S10", "S11", "S12"]
    all_but_the_newest = {each.id for each in POOL[:-2]}
    assert revised_window(POOL, 4, all_but_the_newest) == POOL[-4:] and not revised_window(POOL, 0, {"S1"})
