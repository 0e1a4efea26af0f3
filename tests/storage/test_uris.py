import pytest

from stratagem import InputError
from stratagem.sources.listing import list_files
from stratagem.storage.uris import escape_glob, get_uri_path, resolve_filesystem, strip_file_scheme, to_url


@pytest.mark.parametrize(
    "location", ["/a b/é", "file:///a b/é", "file:///a%20b/%C3%A9", "file:/a b/é", "file://localhost/a%20b/é"]
)
def test_file_uri_is_converted_to_its_path(location):
    assert strip_file_scheme(location) == "/a b/é"


def test_location_is_converted_for_each_consumer():
    assert escape_glob("/a b/[1]") == r"file:///a b/\[1\]"
    assert to_url("/a b/é") == "file:///a%20b/%C3%A9"
    assert to_url("s3a://bucket/name") == "s3://bucket/name"
    assert get_uri_path("s3a://bucket/day #1.csv") == "/day #1.csv"


def test_files_are_found_by_a_file_uri_with_a_glob(project_directory):
    file = project_directory.write("a b/é 1.csv", "x\n1\n")
    assert [
        source_file.uri
        for source_file in list_files([f"{file.parent.as_uri()}/*.csv"], project_directory.path)
    ] == [str(file)]


def test_unknown_scheme_is_an_input_error():
    with pytest.raises(InputError, match="PyArrow cannot open tape://shelf"):
        resolve_filesystem("tape://shelf/events")


@pytest.mark.parametrize("uri", ["tape://key:hun/ter2@shelf/events", "tape://shelf/events?sig=hunter2"])
@pytest.mark.parametrize(
    "template", ["store: {}\nsources:\n  a: {{path: a.csv}}", "sources:\n  a:\n    path: {}"]
)
def test_secret_in_a_uri_is_rejected_without_being_printed(project_directory, template, uri):
    project_directory.write("stratagem.yaml", "name: shop\n" + template.format(uri))
    with pytest.raises(InputError, match="cannot hold a password") as raised:
        project_directory.open()
    assert "ter2" not in str(raised.value)
