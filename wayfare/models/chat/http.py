"""The HTTP client under the `openai` package: it bounds each attempt's duration and size, and filters its headers."""

import asyncio
import contextlib
from typing import Any
from urllib.parse import urlsplit

import httpx2
import openai

from wayfare.models.chat.credentials import Credentials, is_loopback


class ResponseTooLargeError(openai.OpenAIError):
    """A response body exceeded the client's limit."""


class BoundedHttpClient(openai.DefaultAsyncHttpxClient):
    """Sends one attempt. Retries are the `openai` client's.

    Args:
        credentials: The endpoint, and what may be sent to it.
        timeout: Deadline in seconds for connecting, sending and reading the whole response.
        max_response_bytes: Limit on the response body after decompression.
    """

    def __init__(self, credentials: Credentials, timeout: float, max_response_bytes: int) -> None:
        host = urlsplit(credentials.url).hostname or ""
        # A proxy would carry the key off this machine, and a redirect would carry the messages.
        super().__init__(trust_env=not is_loopback(host), follow_redirects=False)
        self._credentials = credentials
        self._attempt_timeout = timeout
        self._max_response_bytes = max_response_bytes

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        """Return the complete response. httpx2's own timeout applies per read, so a slow body would never trip it."""
        try:
            async with asyncio.timeout(self._attempt_timeout):
                options["stream"] = True
                response = await super().send(self._apply_credentials(request), **options)
                async with contextlib.aclosing(response):
                    body = await self._read_body(response)
        except TimeoutError:
            raise httpx2.ReadTimeout("The deadline passed.", request=request) from None
        headers = response.headers.copy()
        for name in ("content-encoding", "content-length", "transfer-encoding"):
            headers.pop(name, None)
        return httpx2.Response(response.status_code, headers=headers, content=body, request=request)

    def _apply_credentials(self, request: httpx2.Request) -> httpx2.Request:
        if not self._credentials.sends_openai_headers:
            # The `openai` client derives headers from the environment. Starting from none also covers future ones.
            request = self.build_request(
                request.method,
                request.url,
                content=request.content,
                headers={"Accept": "application/json", "Content-Type": "application/json"},
                extensions=request.extensions,
            )
        request.headers["Authorization"] = f"Bearer {self._credentials.key or 'none'}"
        return request

    async def _read_body(self, response: httpx2.Response) -> bytes:
        body = bytearray()
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > self._max_response_bytes:
                raise ResponseTooLargeError(f"the response exceeds the limit of {self._max_response_bytes:,} bytes")
        return bytes(body)
