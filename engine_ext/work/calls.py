"""Calls the application's functions, which may be `async`."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


def call(function: Callable[..., Result | Awaitable[Result]], *arguments: Any) -> Result:
    """Runs it to its end in this thread, so that it shares the thread's transaction."""
    result = function(*arguments)
    if inspect.isawaitable(result):
        import asyncio

        return asyncio.run(_awaited(result))
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError("a function that yields never runs; return its result instead")
    return result


async def _awaited(result: Awaitable[Result]) -> Result:
    return await result
