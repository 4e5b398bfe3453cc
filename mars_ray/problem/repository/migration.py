"""Upgrading a run of release 0.2.0, which read its assets from the checkout and kept no copy."""

import json
import os
from pathlib import Path

from mars_ray.errors import InputError
from mars_ray.problem.repository.checkout import patch_prefix
from mars_ray.problem.repository.copying import copy_assets
from mars_ray.problem.repository.output import Reading
from mars_ray.problem.repository.snapshot import ASSETS, MANIFEST, READING, Repository

MAX_NAMED = 10  # missing assets in a message


def migrate(run: Path) -> list[str]:
    """Copy an old run's assets from the checkout, or else from best/. Return notices of what is lacking.

    The old manifest is replaced last, so a killed call can be repeated. Any other run is left as it is.
    """
    folder = run / "task"
    if not (folder / MANIFEST).exists():
        return []
    saved = json.loads((folder / MANIFEST).read_bytes())
    if "patch_prefix" in saved:
        return []
    repository = Repository(**saved, symlinks={}, patch_prefix=patch_prefix(Path(saved["root"])))
    root, sources, missing = repository.root, {}, []
    for name in repository.stored:
        if source := next(filter(os.path.isfile, (root / name, run / "best" / name)), None):
            sources[name] = source
        else:
            missing.append(name)
    named = ", ".join(missing[:MAX_NAMED])
    named += f" and {len(missing) - MAX_NAMED:,} more" if len(missing) > MAX_NAMED else ""
    if missing and not root.is_dir():  # it may only be unmounted, and the snapshot is taken once
        raise InputError(
            f"This run needs {named} from {root}, which is gone. Put it back, or make an empty folder there "
            "to go on without them."
        )
    copy_assets(sources, folder / ASSETS)
    repository.copied = [name for name in repository.copied if name in sources]
    groups = {top: [name for name in names if name in sources] for top, names in repository.linked.items()}
    repository.linked = {top: names for top, names in groups.items() if names}
    for name in repository.linked:
        if (link := run / "best" / name).is_symlink():
            (draft := folder / "link").unlink(missing_ok=True)
            draft.symlink_to(os.path.relpath(folder / ASSETS / name, link.parent))
            draft.replace(link)
    (folder / READING).write_text(Reading(label=None).model_dump_json())  # as its scores were read
    repository.write_manifest(folder)
    if not root.is_dir():
        return [f"{root} is gone. If it was a subfolder in git, apply best.patch with --directory=SUBFOLDER."]
    return [f"The run goes on without files that are no longer in {root}: {named}."] if missing else []
