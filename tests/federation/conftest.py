import numpy as np
import pytest


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """Three sites of 40, 30 and 8 rows, with two numbers, a category and a label."""
    folder, rng = tmp_path_factory.mktemp("sites"), np.random.default_rng(0)
    for site, rows in enumerate((40, 30, 8)):
        lines = [
            f"{rng.normal(row % 2):.3f},{rng.normal():.3f},{rng.choice(['red', 'blue'])},{'ab'[row % 2]}\n"
            for row in range(rows)
        ]
        (folder / f"site-{site}.csv").write_text("x,z,colour,class\n" + "".join(lines))
    return sorted(folder.iterdir())
