"""A running console, and a visitor who speaks plain HTTP."""

import html
import re
from urllib.parse import urlencode

from tarry_ops.local.ports import LOOPBACK, free_port
from tests.support.services import request

TOKEN = "a-token-for-the-tests-only"


def start_console(project, **env):
    port = free_port()
    env = {"TARRY_CONSOLE__TOKEN_ENV": "CONSOLE_TOKEN", "CONSOLE_TOKEN": TOKEN} | env
    console = project.start("console", "--port", port, env=env, port=port)
    console.url = f"http://{LOOPBACK}:{port}"
    return console


def text_of(reply):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", reply.body.decode())).split())


def field_of(reply, name):
    return re.search(f'name="{name}" value="([^"]*)"', reply.body.decode())[1]


class Visitor:
    def __init__(self, console):
        self.port = console.port
        cookie = request(self.port, "GET", f"/?token={TOKEN}").headers["set-cookie"]
        self.cookie = cookie.partition(";")[0]

    def get(self, path, **query):
        address = f"{path}?{urlencode(query, doseq=True)}" if query else path
        return request(self.port, "GET", address, headers={"cookie": self.cookie}, timeout=90)

    def post(self, path, headers=None, **form):
        headers = {"cookie": self.cookie} | (headers or {})
        return request(self.port, "POST", path, urlencode(form), headers)

    def read(self, path, **query):
        return text_of(self.get(path, **query))

    @property
    def csrf(self):
        return field_of(self.get("/rejections"), "csrf")
