"""The settings that can change while the daemon runs: most config, the policy, being drained."""

import logging
import os
from collections.abc import Mapping

from msgspec.structs import replace

from byway.daemon.core.events import Reconfigured
from byway.daemon.engine import Engine
from byway.daemon.ordering import Ordering
from byway.files.config import Config, automatic_labels, load_config
from byway.files.home import Home, remove, sync, write_durably
from byway.files.models import served
from byway.files.policy import read_node_policy
from byway.protocol.errors import BywayError
from byway.protocol.tasks import Member

NEED_A_RESTART = ("peers", "port", "interfaces", "discovery", "group", "metrics")

log = logging.getLogger(__name__)


def configured(member: Member, home: Home, config: Config) -> Member:
    return replace(
        member,
        slots=config.slots,
        labels=automatic_labels() | config.labels,
        gpus=config.gpus,
        memory=config.memory,
        models=served(config.models),
        drained=os.path.exists(home.drained),
    )


class Settings:
    """Changes the Config in place, so that whatever holds it sees the new values."""

    def __init__(
        self,
        home: Home,
        config: Config,
        flags: Mapping[str, object],
        engine: Engine,
        ordering: Ordering,
    ) -> None:
        self._home = home
        self._config = config
        self._flags = flags
        self._engine = engine
        self._ordering = ordering
        self._policy = engine.node.context.policy = read_node_policy(home)

    async def reload(self) -> None:
        """Both files or neither."""
        try:
            fresh, policy = load_config(self._home, self._flags), read_node_policy(self._home)
            self._ordering.configure(fresh)
        except BywayError as error:
            log.error(problem := f"{error.message}; the old settings stay")
            raise BywayError(problem, error.hint) from None
        self._policy = policy
        for key in Config.__struct_fields__:
            if key not in NEED_A_RESTART:
                setattr(self._config, key, getattr(fresh, key))
            elif getattr(fresh, key) != getattr(self._config, key):
                log.warning("the new value of %s takes effect at the next start", key)
        await self._announce()
        log.info("read the config and the policy again")

    async def drain(self, drained: bool) -> None:
        """A file, so that a node stays drained through the reboot that it was drained for."""
        try:
            if drained:
                write_durably(self._home.drained, b"")
            else:
                remove(self._home.drained)
                sync(self._home.path)
        except OSError as error:
            raise BywayError(f"cannot write {self._home.drained}: {error.strerror}") from None
        await self._announce()

    async def _announce(self) -> None:
        member = configured(self._engine.node.context.me, self._home, self._config)
        await self._engine.call(Reconfigured(os.urandom(12).hex(), member, self._policy))
