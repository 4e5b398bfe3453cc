"""A package index on loopback, with a few tiny wheels. It notes each name that it is asked about."""

import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def wheel(name, version, *requires, more=None):
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = {
        f"{name}/__init__.py": f"VERSION = {version!r}\n",
        f"{name}-{version}.dist-info/METADATA": "\n".join(fields + [f"Requires-Dist: {r}" for r in requires]),
        f"{name}-{version}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    } | (more or {})
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
        archive.writestr(f"{name}-{version}.dist-info/RECORD", "".join(f"{path},,\n" for path in files))
    return {f"{name}-{version}-py3-none-any.whl": buffer.getvalue()}


class PackageIndex(ThreadingHTTPServer):
    """rdkit 2 needs a numpy that nobody has, rdkit 1 needs helper, and gensim has no wheel."""

    def __init__(self):
        self.files = wheel("rdkit", "1", "helper", "numpy") | wheel("rdkit", "2", "numpy>=99")
        self.files |= (
            wheel("helper", "1") | wheel("numpy", "99") | wheel("squatter", "1") | {"gensim-1.tar.gz": b""}
        )
        self.asked = []
        super().__init__(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def environment(self, cache):
        address = f"http://127.0.0.1:{self.server_port}"
        return {
            "UV_DEFAULT_INDEX": address,
            "UV_OFFLINE": "0",
            "UV_NO_CONFIG": "1",
            "UV_NO_CACHE": "1",
            "UV_HTTP_RETRIES": "0",
            "XDG_CACHE_HOME": str(cache),
        }

    def close(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        files, name = self.server.files, self.path.strip("/")
        self.server.asked.append(name.partition("-")[0])
        start = name.replace("-", "_") + "-"
        links = "".join(f'<a href="/{file}">{file}</a>' for file in files if file.startswith(start))
        body = files.get(name, links.encode())
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", "application/octet-stream" if name in files else "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
