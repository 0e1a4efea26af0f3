"""The catalog's SQL tables. Only the repositories and migrations in this package import them."""

import sqlalchemy as sa

metadata = sa.MetaData()

formats = sa.Table(
    "formats", metadata, sa.Column("version", sa.Integer, primary_key=True, autoincrement=False)
)

captures = sa.Table(
    "captures",
    metadata,
    sa.Column("source", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("capture", sa.JSON, nullable=False),
)

batches = sa.Table(
    "batches",
    metadata,
    sa.Column("path", sa.Text, primary_key=True),
    sa.Column("source", sa.Text, nullable=False, index=True),
    # The batch belongs to the captures numbered added_in <= number < removed_in.
    sa.Column("added_in", sa.Integer, nullable=False),
    sa.Column("removed_in", sa.Integer),
    sa.Column("batch", sa.JSON, nullable=False),
)

source_parts = sa.Table(
    "source_parts",
    metadata,
    sa.Column("source", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("part", sa.JSON, nullable=False),
)

copies = sa.Table(
    "copies",
    metadata,
    sa.Column("fingerprint", sa.Text, primary_key=True),
    sa.Column("copy", sa.JSON, nullable=False),
)

snapshots = sa.Table(
    "snapshots",
    metadata,
    sa.Column("fingerprint", sa.Text, primary_key=True),
    sa.Column("day", sa.Date, primary_key=True),
    # Null for the attributes of all users.
    sa.Column("cohort", sa.Text, index=True),
    sa.Column("taken", sa.Double, nullable=False),
    sa.Column("snapshot", sa.JSON, nullable=False),
)

runs = sa.Table(
    "runs",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("experiment", sa.Text, nullable=False),
    sa.Column("fingerprint", sa.Text, nullable=False),
    sa.Column("pin", sa.JSON, nullable=False),
    sa.Column("started", sa.Double, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("cause", sa.Text),
)

steps = sa.Table(
    "steps",
    metadata,
    sa.Column("run", sa.Text, sa.ForeignKey("runs.id"), primary_key=True),
    sa.Column("step", sa.Text, primary_key=True),
    sa.Column("fingerprint", sa.Text, nullable=False, index=True),
    sa.Column("output", sa.JSON, nullable=False),
    sa.Column("finished", sa.Double, nullable=False),
    sa.Column("seconds", sa.Double, nullable=False),
    sa.Column("reused", sa.Boolean, nullable=False),
)

scores = sa.Table(
    "scores",
    metadata,
    sa.Column("experiment", sa.Text, primary_key=True),
    sa.Column("day", sa.Date, primary_key=True),
    sa.Column("taken", sa.Double, primary_key=True),
    sa.Column("scored", sa.JSON, nullable=False),
)

live = sa.Table(
    "live",
    metadata,
    # The fingerprint of the scores, and of the capture that gave their labels.
    sa.Column("fingerprint", sa.Text, primary_key=True),
    sa.Column("result", sa.JSON, nullable=False),
)

marks = sa.Table(
    "marks",
    metadata,
    sa.Column("run", sa.Text, sa.ForeignKey("runs.id"), primary_key=True),
    # A value of `RunMark`.
    sa.Column("mark", sa.Text, primary_key=True),
)

forgotten = sa.Table(
    "forgotten",
    metadata,
    sa.Column("hash", sa.BigInteger, primary_key=True, autoincrement=False),
    # Null until the erasure has finished.
    sa.Column("erased", sa.Double),
)

forgotten_ids = sa.Table(
    "forgotten_ids",
    metadata,
    # The hash of a forgotten user's id under one `user` expression, which still applies after `user` is edited.
    sa.Column("source", sa.Text, primary_key=True),
    sa.Column("expression", sa.Text, primary_key=True),
    sa.Column("hash", sa.BigInteger, primary_key=True, autoincrement=False),
)

identity = sa.Table("identity", metadata, sa.Column("id", sa.Text, primary_key=True))

store_writes = sa.Table("store_writes", metadata, sa.Column("id", sa.Text, primary_key=True))

store_location = sa.Table(
    "store_location",
    metadata,
    # One row: the store's root and the project's `home` at the last write, and that write's id.
    sa.Column("store", sa.Text, primary_key=True),
    sa.Column("home", sa.Text, nullable=False),
    sa.Column("write_id", sa.Text),
)

store_directories = sa.Table(
    "store_directories",
    metadata,
    sa.Column("path", sa.Text, primary_key=True),
    # The number of data files at publication. Null if an older format published it without a count.
    sa.Column("file_count", sa.Integer),
    # Whether the user has confirmed that its files are lost.
    sa.Column("is_lost", sa.Boolean, nullable=False, default=False),
)
