"""A plain HTTP client for tests."""

import contextlib
import http.client
import json
from typing import NamedTuple


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    content: bytes

    @property
    def json(self):
        return json.loads(self.content, parse_constant=lambda word: 1 / 0)

    def refusal(self, *words):
        """The status and the reason, once the message is seen to have these words."""
        assert [word for word in words if word not in self.json["error"]] == [], self.json
        return self.status, self.json["reason"]


class Web:
    def __init__(self, server):
        self.address = server.http.removeprefix("http://")

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection(self.address, timeout=120))

    def send(self, verb, path, body=None, headers=None):
        with self.connect() as connection:
            content = json.dumps(body) if isinstance(body, dict | list) else body
            connection.request(verb, path, content, headers or {})
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def __call__(self, verb, path, body=None, headers=None):
        """The JSON of a call that must succeed."""
        answer = self.send(verb, path, body, headers)
        assert answer.status == 200, answer.content
        return answer.json
