"""Upgrading a run of release 0.2.0, which read its assets from the checkout and kept no copy."""

import json
import os
from pathlib import Path

from mars_ray.problem.repository.checkout import patch_prefix
from mars_ray.problem.repository.copying import copy_assets
from mars_ray.problem.repository.snapshot import ASSETS, MANIFEST, Repository

MAX_NAMED = 10  # missing assets in a notice


def migrate(run: Path) -> list[str]:
    """Copy an old run's assets from the checkout, or else from best/. Return notices of those in neither.

    The old manifest is replaced last, so a killed call can be repeated. Any other run is left as it is.
    """
    folder = run / "task"
    if not (folder / MANIFEST).exists():
        return []
    saved = json.loads((folder / MANIFEST).read_bytes())
    if "patch_prefix" in saved:
        return []
    repository = Repository(**saved, symlinks={}, patch_prefix=patch_prefix(Path(saved["root"])))
    sources, missing = {}, []
    for name in repository.stored:
        if source := next(filter(os.path.isfile, (repository.root / name, run / "best" / name)), None):
            sources[name] = source
        else:
            missing.append(name)
    copy_assets(sources, folder / ASSETS)
    repository.copied = [name for name in repository.copied if name in sources]
    groups = {top: [name for name in names if name in sources] for top, names in repository.linked.items()}
    repository.linked = {top: names for top, names in groups.items() if names}
    repository.write_manifest(folder)
    if not missing:
        return []
    named = ", ".join(missing[:MAX_NAMED])
    more = f" and {len(missing) - MAX_NAMED:,} more" if len(missing) > MAX_NAMED else ""
    return [f"The run goes on without files that are no longer in {repository.root}: {named}{more}."]
