"""Open a sweep's database. Its URL may hold a password, so it is never stored or shown."""

import random
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import optuna
import sqlalchemy
from optuna.exceptions import ExperimentalWarning
from sqlalchemy.exc import ArgumentError, DBAPIError

from edgecnn.extras import require
from edgecnn.runtime.errors import InputError, MachineError

# A worker that misses this many heartbeats is taken for dead.
MISSED_BEATS = 4
_ATTEMPTS = 5
_FIRST_OPTUNA_TABLE = "studies"


def storage_url(given: str | None, default_file: Path) -> sqlalchemy.URL:
    """Parse --storage. Without it, the database is SQLite in `default_file`."""
    if given is None:
        return sqlalchemy.URL.create("sqlite", database=str(default_file.resolve()))
    try:
        url = sqlalchemy.make_url(given)
    except (ArgumentError, ValueError):
        url = sqlalchemy.URL.create("")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    # A bare @ in a password would send the rest of it to a name server, as the host.
    if url.get_backend_name() not in ("postgres", "postgresql") or given.count("@") > 1:
        raise InputError(
            "--storage takes postgresql://USER:PASSWORD@HOST/DATABASE or sqlite:///FILE. "
            "In a password, write @ as %40 and / as %2F; or set PGPASSWORD."
        )
    require("PostgreSQL", "postgres", "psycopg")
    return url.set(drivername="postgresql+psycopg")


def open_storage(url: sqlalchemy.URL, heartbeat: int) -> optuna.storages.RDBStorage:
    """Connect, and create Optuna's tables if they are missing. `heartbeat` is in seconds."""
    timeout = {"timeout": 60} if url.get_backend_name() == "sqlite" else {"connect_timeout": 15}
    options = {"connect_args": timeout, "pool_pre_ping": True}
    engine = sqlalchemy.create_engine(url, **options)
    # Connects first, so that what is tried again below is never a wrong address.
    tables = sqlalchemy.inspect(engine).get_table_names()
    engine.dispose()
    if url.get_backend_name() == "sqlite" and tables and _FIRST_OPTUNA_TABLE not in tables:
        raise InputError(
            f"{url.database} is another program's database. Give --storage a new file."
        )
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
                return optuna.storages.RDBStorage(
                    url.render_as_string(hide_password=False),
                    options,
                    heartbeat_interval=heartbeat,
                    grace_period=MISSED_BEATS * heartbeat,
                )
        except (DBAPIError, optuna.exceptions.StorageInternalError, AssertionError):
            # Workers that start together race to create the tables.
            if not attempts_left:
                raise
            time.sleep(random.uniform(0.2, 1.5))
    raise AssertionError


@contextmanager
def explaining_errors(url: sqlalchemy.URL) -> Iterator[None]:
    """Turn a database failure into a `MachineError` whose message shows no password."""
    try:
        yield
    except (DBAPIError, optuna.exceptions.StorageInternalError) as error:
        cause = str(getattr(error, "orig", None) or error.__cause__).strip().partition("\n")[0]
        for secret in filter(None, (url.password, url.query.get("password"))):
            cause = cause.replace(str(secret), "***")
        raise MachineError(
            f"Cannot use the sweep's database ({cause[:250].rstrip('.')}). "
            "Check --storage, and repeat the command to go on."
        ) from None
