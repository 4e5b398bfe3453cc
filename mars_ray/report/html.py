"""Pages as single files that need no network."""

import base64
import gzip
import hashlib
import json
from importlib import resources
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from mars_ray.errors import InputError
from mars_ray.report import text
from mars_ray.store.folder import write_atomically

TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals["text"] = text
TEMPLATES.filters["change"] = text.change


def pack(value: object) -> str:
    """Encode a value as gzipped JSON in base64, in which nothing can close the script element around it."""
    return base64.b64encode(gzip.compress(json.dumps(value).encode(), 6, mtime=0)).decode()


def write_html(path: Path, template: str, scripts: list[str], **values: object) -> Path:
    """Render a page with its scripts inlined. With none there is nothing to draw, so Plotly is left out too."""
    own = resources.files(__package__) / "templates"
    files = [resources.files("plotly") / "package_data/plotly.min.js", *(own / name for name in scripts)]
    sources = [file.read_text(encoding="utf-8") for file in files if scripts]
    # The page's content security policy lets just these scripts run, and lets nothing be fetched.
    hashes = [base64.b64encode(hashlib.sha256(source.encode()).digest()).decode() for source in sources]
    page = TEMPLATES.get_template(template).render(scripts=sources, hashes=hashes, **values)
    return save(path, page.encode(errors="replace"))


def save(path: Path, content: bytes) -> Path:
    try:
        write_atomically(path, content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    return path
