"""A scripted author for search=extended, whose steps are conversations."""

from author import MODEL, PREDICT, TRAIN, Author, role_of

from mars_ray.solution.blocks import Command, Write, render


def run(script, gpu=False):
    return render(Command(script, gpu))


def solution(slope):
    files = {
        "model.py": MODEL.format(slope=slope),
        "main.py": TRAIN.format(size=0, extra=""),
        "predict.py": PREDICT,
    }
    return "".join(render(Write(*each)) for each in files.items())


class Engineer(Author):
    """Gives `replies` in turn, whatever step asks. One may be a function of the prompt. The last repeats."""

    def __init__(self, *replies):
        super().__init__()
        self.replies, self.heard = list(replies), []

    def __call__(self, system, user):
        if "Improve this solution" not in user and role_of(user) not in ("draft", "debug"):
            return super().__call__(system, user)
        self.heard.append(user)
        reply = self.replies.pop(0) if self.replies[1:] else self.replies[0]
        return reply(user) if callable(reply) else reply
