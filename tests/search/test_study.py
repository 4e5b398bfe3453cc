from mars_ray.search.study import Span, Study, has_stalled

RANGES = {"rate": Span(0.01, 10.0, True), "depth": Span(1, 100, False)}


def test_ranges_close_in_on_the_best_trials_and_keep_their_kinds():
    def worth(values):
        return -((values["rate"] - 2) ** 2) - ((values["depth"] - 30) / 20) ** 2

    known = []
    for seed in range(4):
        study = Study(RANGES, known, seed)
        for _ in range(25):
            number, values = study.ask()
            score = None if values["depth"] > 90 else worth(values)
            study.tell(number, score)
            known.append((values, score))
    assert all(1 < values["rate"] < 3.5 and 5 < values["depth"] < 60 for values, _ in known[-25:])
    assert {type(values["depth"]) for values, _ in known} == {int}
    assert max(worth(values) for values, _ in known) > -0.01


def test_a_study_stalls_once_its_gains_are_long_past():
    assert not has_stalled([], 1) and not has_stalled([1, *[0] * 39], 1) and has_stalled([1, *[None] * 40], 1)
    assert not has_stalled([*range(50), *[0] * 40], 1)
