"""What users of the SDKs see through the proxy whose URL is the argument."""

import sys
import unittest
from collections.abc import Callable, Iterable
from http.client import HTTPConnection
from typing import Any

import anthropic
import openai
from model import WORDS

PROXY = sys.argv.pop()
PROMPT: Any = [{"role": "user", "content": "Say hello"}]


class Sdks(unittest.TestCase):
    def setUp(self) -> None:
        self.statuses: list[int] = []

    def options(self, url: str, http_client: Callable[..., object]) -> dict[str, Any]:
        hooks = {"response": [lambda response: self.statuses.append(response.status_code)]}
        return {
            "base_url": url,
            "api_key": "unused",
            "default_headers": {"x-client": self.id()},
            "http_client": http_client(event_hooks=hooks),
        }

    def gpt(self, route: str) -> openai.OpenAI:
        return openai.OpenAI(**self.options(f"{PROXY}/{route}/v1", openai.DefaultHttpxClient))

    def claude(self, route: str) -> anthropic.Anthropic:
        return anthropic.Anthropic(**self.options(f"{PROXY}/{route}", anthropic.DefaultHttpxClient))

    def ask_gpt(self, route: str) -> None:
        self.gpt(route).chat.completions.create(model="m", messages=PROMPT, max_tokens=50)

    def ask_claude(self, route: str) -> None:
        self.claude(route).messages.create(model="m", messages=PROMPT, max_tokens=50)

    def get(self, client: str) -> int:
        """Lets a stream go on, and returns what `client` has used of the ample limit."""
        connection = HTTPConnection(PROXY.removeprefix("http://"))
        self.addCleanup(connection.close)
        connection.request("GET", "/ample/go-on", headers={"x-client": client})
        left = int(connection.getresponse().headers["x-ratelimit-remaining"])
        return 100_000 - left - 1000

    def assert_streams(self, stream: Iterable[str | None]) -> None:
        received = []
        for word in filter(None, stream):
            received.append(word)
            if len(received) == 1:
                self.get("another")
        self.assertEqual(received, WORDS)

    def test_each_api_streams_unchanged_and_on_time_and_settles_at_its_usage(self) -> None:
        gpt = self.gpt("ample")
        chunks = gpt.chat.completions.create(
            model="m", messages=PROMPT, stream=True, stream_options={"include_usage": True}
        )
        self.assert_streams(choice.delta.content for chunk in chunks for choice in chunk.choices)
        events = gpt.responses.create(model="m", input="Say hello", stream=True)
        self.assert_streams(it.delta for it in events if it.type == "response.output_text.delta")
        with self.claude("ample").messages.stream(model="m", messages=PROMPT, max_tokens=50) as it:
            self.assert_streams(it.text_stream)
        gpt.embeddings.create(model="m", input="Say hello")
        self.ask_gpt("ample")
        self.ask_claude("ample")
        self.assertEqual(self.get(self.id()), 6 * 60)

    def test_a_short_refusal_is_retried_after_our_wait(self) -> None:
        # Left to themselves, the SDKs would use up their retries within two seconds.
        for ask in (self.ask_gpt, self.ask_gpt, self.ask_claude):
            ask("short")
        self.assertEqual(self.statuses, [200, 429, 200, 429, 200])

    def test_a_long_refusal_raises_at_once_with_our_message(self) -> None:
        self.ask_gpt("long")
        message = r"Rate limit reached: long\. Try again in 8\d{4} s"
        with self.assertRaisesRegex(openai.RateLimitError, message) as raised:
            self.ask_gpt("long")
        self.assertEqual(raised.exception.type, "rate_limit_error")
        with self.assertRaisesRegex(anthropic.RateLimitError, message):
            self.ask_claude("long")
        self.assertEqual(self.statuses, [200, 429, 429])


if __name__ == "__main__":
    unittest.main()
