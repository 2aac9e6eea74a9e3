"""As much of the Hugging Face Hub as an upload needs, on 127.0.0.1."""

import base64
import json
import re
from http.server import BaseHTTPRequestHandler, HTTPServer

TOKEN = "made-up-token"


class MockHub(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.blobs, self.requests = {}, {}, []  # "models/OWNER/NAME" -> private, files


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        hub, path = self.server, self.path.partition("?")[0]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        hub.requests.append(path)
        if path.startswith("/blobs/"):
            hub.blobs[path.removeprefix("/blobs/")] = body
            return self.reply({})
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.reply({"error": "Invalid credentials"}, 401)
        if path in ("/api/whoami-v2", "/api/validate-yaml"):
            return self.reply({"name": "lab"})
        if path == "/api/repos/create":
            asked = json.loads(body)
            key = f"{asked['type']}s/{asked['organization']}/{asked['name']}"
            status = 409 if key in hub.repositories else 200
            hub.repositories.setdefault(key, {"private": asked.get("visibility") == "private", "files": {}})
            return self.reply({"url": f"{hub.url}/{key.removeprefix('models/')}"}, status)
        if path.endswith("/objects/batch"):
            wanted = json.loads(body)["objects"]
            upload = [blob | {"actions": {"upload": {"href": f"{hub.url}/blobs/{blob['oid']}"}}} for blob in wanted]
            return self.reply({"objects": upload})
        key, action = re.match(r"/api/(\w+/[^/]+/[^/]+)/?(\w*)", path).groups()
        if key not in hub.repositories:
            return self.reply({"error": "Repository not found"}, 404, "RepoNotFound")
        files = hub.repositories[key]["files"]
        if action == "preupload":
            names = [file["path"] for file in json.loads(body)["files"]]
            modes = {name: "lfs" if name.endswith((".safetensors", ".arrow")) else "regular" for name in names}
            return self.reply(
                {"files": [{"path": n, "uploadMode": m, "shouldIgnore": False} for n, m in modes.items()]}
            )
        if action == "commit":
            for file in (json.loads(line)["value"] for line in body.splitlines()[1:]):
                files[file["path"]] = hub.blobs[file["oid"]] if "oid" in file else base64.b64decode(file["content"])
            return self.reply({"commitUrl": f"{hub.url}/{key.removeprefix('models/')}/commit/0", "commitOid": "0"})
        siblings = [{"rfilename": name} for name in files]
        return self.reply(
            {"id": key.partition("/")[2], "private": hub.repositories[key]["private"], "siblings": siblings}
        )

    do_GET = do_POST = do_PUT = answer

    def reply(self, value, status=200, code=""):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Error-Code", code)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
