import json

import pytest

from ppdm_mpi.data.options import ColumnOptions
from ppdm_mpi.data.readers import read_table


@pytest.fixture
def read(tmp_path):
    """Read text or bytes as a file."""

    def from_text(content, **options):
        (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / "file", ColumnOptions(**options))

    return from_text


@pytest.fixture
def stats(tmp_path, ppdm):
    """`ppdm stats` on one site for each text or path, with any schema. The result has its `warnings`."""

    def run(*files, flags=(), schema=None, refused=False):
        paths = [tmp_path / f"site-{i}.csv" if isinstance(f, str) else f for i, f in enumerate(files)]
        for path, file in zip(paths, files, strict=True):
            if isinstance(file, str):
                path.write_text(file, encoding="utf-8")
        if schema is not None:
            (tmp_path / "schema.json").write_text(json.dumps(schema))
            flags = [*flags, "--schema", tmp_path / "schema.json"]
        done = ppdm("stats", *paths, *flags, "--json", check=False)
        assert done.returncode == (2 if refused else 0), done.stderr
        return done.stderr if refused else done.json | {"warnings": done.stderr}

    return run
