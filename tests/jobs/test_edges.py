import pytest

from ppdm_mpi.errors import InputError
from ppdm_mpi.jobs.edges import read_edges


def test_spaces_commas_comments_and_windows_line_ends(tmp_path):
    path = tmp_path / "edges.txt"
    path.write_bytes("\ufeff# links\r\n0 1\r\n\r\n 1, 2  # leased line\r\n2\t3".encode())
    assert read_edges(path, 4) == ((0, 1), (1, 2), (2, 3))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0", "expected two site numbers"),
        ("0 1 2", "expected two site numbers"),
        ("0 -1", "expected two site numbers"),
        ("0.5 1", "expected two site numbers"),
        ("a b", "expected two site numbers"),
        ("2 2", "the edge joins site 2 to itself"),
        ("1 4", "there is no site 4"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    path = tmp_path / "edges.txt"
    path.write_text(f"0 1\n\n{line}\n")
    with pytest.raises(InputError, match=f"edges.txt, line 3: {cause}"):
        read_edges(path, 4)


def test_unreadable_files(tmp_path):
    (tmp_path / "binary").write_bytes(b"\xff\xfe\x00")
    for name, cause in [("cylce", "not one of hypercube"), ("binary", "not UTF-8"), ("", "cannot read")]:
        with pytest.raises(InputError, match=cause):
            read_edges(tmp_path / name, 4)
