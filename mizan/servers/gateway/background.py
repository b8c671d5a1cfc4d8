"""Keeps strong references to unawaited tasks, because an event loop holds only weak ones."""

import asyncio
from collections.abc import Coroutine
from typing import Any


class BackgroundTasks(set[asyncio.Task[Any]]):
    """The set of tasks that are still running."""

    def start(self, coroutine: Coroutine[Any, Any, object]) -> None:
        self.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self.discard)
