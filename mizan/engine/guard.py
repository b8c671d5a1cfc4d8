"""`Guard`: the public interface of the engine."""

import copy
import logging
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from mizan.chain.sinks import Sink
from mizan.core.decision import Decision
from mizan.core.errors import StoreError
from mizan.core.files import StrPath, make_absolute
from mizan.engine.audit.checkpoints import Destination, Schedule, create_checkpoint
from mizan.engine.audit_api import AuditMixin
from mizan.engine.call import Call, Caller
from mizan.engine.discovery import PolicyOption, find_home, find_policy, load_policy
from mizan.engine.events import Events, Listener
from mizan.engine.pipeline.attempt import Attempt
from mizan.engine.pipeline.extensions import load_extensions
from mizan.engine.pipeline.result_checks import ResultCheck
from mizan.engine.pipeline.rule_set import Check, RuleSet
from mizan.engine.pipeline.runner import Pipeline
from mizan.engine.runs import Run
from mizan.engine.state.approvals import Approvals, Clock
from mizan.engine.state.reader import StateReader
from mizan.policy.checks.context import ProtectedPaths
from mizan.policy.constraints.declarations import get_tool_descriptions
from mizan.policy.policy import Policy
from mizan.receipt.document import Document, Outcome
from mizan.signing import Signer, choose_signer
from mizan.store.encrypted_store import EncryptedStore
from mizan.store.home import Home, get_protected_paths

if TYPE_CHECKING:
    from mizan.prompt.context import PreflightContext
    from mizan.prompt.rewriting import Preflight

logger = logging.getLogger("mizan")


class Guard(AuditMixin):
    """Decides tool calls by a policy, and records each in a signed receipt.

    Args:
        policy: A path or a mapping; else MIZAN_POLICY; else the nearest mizan.yaml.
        home: The directory for keys and the store; else MIZAN_HOME; else .mizan by the policy.
        store: A SQLite file or PostgreSQL URL; else MIZAN_STORE; else receipts.db in `home`.
        signer: Signs instead of the home directory's key. `secret` creates an HMAC signer.
        sink: Receives the receipts instead of the store, with no write-ahead and no payloads.
        sync: False is faster, but can lose the last receipts in a power failure.
        checks: Functions of a Call that can make a decision stricter, such as a ToolGate.
        result_checks: Functions of a Call and its result that can withhold the result.
        tools: Tool definitions, as sent to a provider or listed by MCP, to read `x-mtg` from.
        protected: More files that no tool may access.
        checkpoints: A directory or function that gets a checkpoint each `checkpoint_every` seconds.
        clock: Returns the time for windows and expiry, as `time.time` does.

    Raises:
        PolicyError: The policy is invalid.
        TypeError: A check or `sink` is not a synchronous function.
    """

    policy: Policy
    home: Path
    _notifies_listeners = True

    def __init__(
        self,
        policy: PolicyOption | Policy = None,
        *,
        home: StrPath | None = None,
        store: StrPath | None = None,
        signer: Signer | None = None,
        secret: str | None = None,
        sink: Sink | None = None,
        sync: bool = True,
        checks: Iterable[Check] = (),
        result_checks: Iterable[ResultCheck] = (),
        tools: Any = (),
        protected: Iterable[StrPath] = (),
        checkpoints: Destination | None = None,
        checkpoint_every: float = 60,
        clock: Clock = time.time,
    ) -> None:
        if not isinstance(policy, Policy):
            policy = load_policy(find_policy(policy, Path.cwd()))
        directory = Home(find_home(home, policy.path, Path.cwd()), store)
        encrypted_store = EncryptedStore(directory, sync=sync)
        protected = [*get_protected_paths(directory, policy.paths), *protected]
        if checkpoints is not None and not callable(checkpoints):
            protected.append(checkpoints)
            encrypted_store.checkpoint_directory = make_absolute(checkpoints)
        events, state_reader = Events(), StateReader(encrypted_store, clock)
        extensions = load_extensions(
            policy.extensions, events if self._notifies_listeners else None
        )
        self.policy, self.home, self._store = policy, directory.path, encrypted_store.store
        self.rules = RuleSet.build(
            policy,
            directory.store,
            ProtectedPaths(protected),
            checks=checks,
            result_checks=result_checks,
            extensions=extensions,
            tools=tools,
        )
        self.approvals = Approvals(encrypted_store, clock, state_reader.invalidate_cache)
        descriptions = get_tool_descriptions(tools)
        self.pipeline = Pipeline(self.rules, encrypted_store, state_reader, events, descriptions)
        self.pipeline.set_recorder(choose_signer(signer, secret, None), sink)
        self._schedule = None
        if checkpoints is not None:
            recorder = self.pipeline.get_store_recorder("checkpoints")
            create = partial(create_checkpoint, self._store, recorder)
            self._schedule = Schedule(create, checkpoints, checkpoint_every)
            self.on("*", self._schedule)
        try:
            if sink is None and self._store.exists():
                self.pipeline.recorder.ensure_ready()  # finalizes the calls of dead processes
        except (StoreError, OSError) as error:
            logger.error("Calls will be refused until the store can be written: %s", error)

    def _with_recorder(self, signer: Signer | None, sink: Sink | None) -> Self:
        """Return a guard with the same rules and store that signs or sends receipts differently."""
        other, pipeline = copy.copy(self), copy.copy(self.pipeline)
        pipeline.set_recorder(signer or pipeline.signer, pipeline.sink if sink is None else sink)
        other.pipeline = pipeline
        return other

    def __eq__(self, other: object) -> bool:
        # Equal guards can be stacked on one tool, and must not charge a limit twice.
        return isinstance(other, Guard) and self.pipeline.key == other.pipeline.key

    def __hash__(self) -> int:
        return hash(self.pipeline.key)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # frameworks copy agents and tools, and the copies must share one guard

    def on(self, pattern: str | Iterable[str], listener: Listener) -> Callable[[], None]:
        """Subscribe to events.

        Args:
            pattern: An event name or glob, such as `call.*`, or several of them.
            listener: A synchronous function of one `Event`. Its exceptions are logged.

        Returns:
            A function that unsubscribes `listener`.

        Raises:
            ValueError: A pattern matches no event.
            TypeError: `listener` is not a synchronous function.
        """
        return self.pipeline.events.on(pattern, listener)

    def run(
        self,
        id: str | None = None,
        *,
        user: str | None = None,
        facts: Iterable[str] = (),
        input: str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Run:
        """Create the scope of one conversation.

        Args:
            id: The run id. Defaults to the enclosing run's id, or to a generated one.
            user: The user that the calls are made for. Defaults to the enclosing run's user.
            facts: The names of facts that hold from the start of the run.
            input: The user's message, which refusals may quote and answers may rely on.
            context: The application's data for conditions, such as a role or a tenant.

        Returns:
            A `Run` to enter with `with` or `async with`.

        Raises:
            ValueError: `id` is empty.
            TypeError: `facts` is not a list of strings, or `context` is not a mapping.
        """
        pipeline = self.pipeline
        return Run(id, user, facts, pipeline.store_facts, pipeline.check_answer, input, context)

    def check(
        self,
        tool: str,
        args: Mapping[str, Any] | None = None,
        *,
        agent: str | None = None,
        user: str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Decision:
        """Return the decision that `begin` would make, and record nothing. Never raises.

        Args:
            tool: The tool's name.
            args: The arguments, by name.
            agent: The calling agent's id.
            user: The user that the call is made for, unless the enclosing run has one.
            context: Data for conditions. The enclosing run's keys override these.
        """
        call = Call(tool, {} if args is None else args, agent=agent, user=user, context=context)
        return self.pipeline.preview(call)

    def begin(self, call: Call) -> Attempt:
        """Decide `call`, and return an `Attempt` to run only if it is `allowed`. Never raises."""
        return self.pipeline.begin(call)

    async def abegin(self, call: Call) -> Attempt:
        """Like `begin`, without blocking the event loop."""
        return await self.pipeline.abegin(call)

    def screen(self, call: Call) -> Attempt | None:
        """Return a recorded hold if `call` would be held, and otherwise None. Never raises."""
        return self.pipeline.screen(call)

    def observe(self, call: Call, result: object, outcome: Outcome = "ok") -> Document | None:
        """Record `call`, which ran elsewhere and returned `result`. Never raises.

        It sets the call's facts, and returns the receipt, or None if that could not be written.
        """
        return self.pipeline.observe(call, result, outcome)

    def vet(self, descriptor: object, siblings: Collection[str] = ()) -> Decision | None:
        """Scan a tool's `descriptor` for poisoning, and return the refusal for its calls or None.

        `siblings` has the names of the other tools that are offered with it.
        """
        return self.pipeline.scan_descriptor(descriptor, siblings)

    def preflight(self, text: str, context: "PreflightContext | None" = None) -> "Preflight":
        """Run `mizan.preflight` on `text` with `context`, and record it in the current run.

        Raises:
            Contradicted: `text` contradicts itself, and the policy is not in shadow mode.
        """
        return self.pipeline.run_preflight(text, context, Caller())

    def close(self) -> None:
        """Write pending receipts and close the store. A later call opens it again."""
        self.pipeline.recorder.flush_backlog()
        if self._schedule is not None:
            self._schedule.flush()
        self._store.close()
