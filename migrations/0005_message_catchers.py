"""Notes which messages the stored versions wait for."""

from contextlib import suppress

from msgspec import msgpack

from engine_ext.core.errors import InvalidModel
from engine_ext.spiff import parse


def migrate(db):
    for process, label, files in db.rows("SELECT process, label, files FROM versions"):
        with suppress(InvalidModel):
            definition = parse(msgpack.decode(files), process=process, trusted=True)
            for name, catchers in definition.catchers().items():
                row = {"process": process, "version": label, "correlated": int(any(catchers))}
                db.insert("message_catchers", {"name": name, **row})
