"""A loopback server with the subset of the Hub's HTTP API that the real client needs to push and to load."""

import base64
import hashlib
import json
import re
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

REPO = r"(?P<repo>[^/]+/[^/]+)"


class LoopbackHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.uploads, self.commit_count = {}, [], 0
        self.tokens = defaultdict(set)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @property
    def revision(self):
        return f"{self.commit_count:040x}"


class HubRequestHandler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def send_content(self, content, status=200, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body), "X-Repo-Commit": self.server.revision}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_POST(self):
        hub, path, body = self.server, urlparse(self.path).path, self.rfile.read(int(self.headers["Content-Length"]))
        if path == "/api/repos/create":
            request = json.loads(body)
            name = f"{request['organization']}/{request['name']}"
            hub.repos.setdefault(name, {})
            return self.send_content({"url": f"{hub.url}/{name}"})
        if "/preupload/" in path:
            files = json.loads(body)["files"]
            return self.send_content(
                {"files": [file | {"uploadMode": "regular", "shouldIgnore": False} for file in files]}
            )
        if match := re.fullmatch(f"/api/models/{REPO}/commit/main", path):
            hub.tokens[match["repo"]].add(self.headers["Authorization"])
            if "refusing" in match["repo"]:
                return self.send_content({"error": "Storage quota exceeded"}, 403)
            for entry in map(json.loads, body.splitlines()):
                if entry["key"] == "file":
                    name, content = entry["value"]["path"], base64.b64decode(entry["value"]["content"])
                    hub.repos[match["repo"]][name] = content
                    hub.uploads.append((name, content))
            hub.commit_count += 1
            return self.send_content(
                {"commitUrl": f"{hub.url}/{match['repo']}/commit/{hub.revision}", "commitOid": hub.revision}
            )
        self.send_content({})

    def do_GET(self):
        repos, path = self.server.repos, unquote(urlparse(self.path).path)
        if match := re.fullmatch(f"(/datasets)?/{REPO}/resolve/[^/]+/(?P<name>.+)", path):
            if (content := repos.get(match["repo"], {}).get(match["name"])) is not None:
                return self.send_content(content, ETag=f'"{hashlib.sha1(content).hexdigest()}"')
        elif match := re.fullmatch(f"/api/(models|datasets)/{REPO}(/revision/[^/]+)?", path):
            siblings = [{"rfilename": name} for name in repos.get(match["repo"], {})]
            return self.send_content({"id": match["repo"], "sha": self.server.revision, "siblings": siblings})
        elif match := re.fullmatch(f"/api/(models|datasets)/{REPO}/tree/[^/]+/?", path):
            files = repos.get(match["repo"], {}).items()
            return self.send_content(
                [{"type": "file", "path": name, "size": len(data), "oid": "0"} for name, data in files]
            )
        self.send_content({"error": "Entry not found"}, 404, X_Error_Code="EntryNotFound")

    do_HEAD = do_GET
