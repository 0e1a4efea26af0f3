"""The typed and the original readers of a file agree on its row order."""

from stratagem.sources.formats.verbatim import read_verbatim
from stratagem.sources.listing import list_files
from stratagem.spec.source import FormatSpec


def test_both_readers_of_a_long_file_keep_its_order(project_directory):
    numbers = list(range(420_000))
    project_directory.write("long.csv", "n,kind\n" + "".join(f"{number},a\n" for number in numbers))
    with read_verbatim(list_files(["long.csv"], project_directory.path), FormatSpec()) as table:
        assert table.typed_rows.read_all()["n"].to_pylist() == numbers
        assert table.read_original(True).read_all()["n"].to_pylist() == numbers
