import email

import pytest
import yaml

from moorage import scalars
from moorage.cli.heat.placeholders import Placeholder
from moorage.cli.heat.user_data import Part, cloud_config, multipart
from moorage.records import parse
from moorage_rpc.exceptions import InvalidRequest
from tests.cli.heat.test_functions import typed


@pytest.mark.parametrize(
    "value",
    [
        *("0644", "'0644'", "22.10", "0x1F", "1_000", "yes", "'yes'", "null", "''", "'1:20'"),
        *("é", '"a\\n  b \\n\\n"', '" a\\nb"', '"a\\r\\n\\tb"', "[[a, 1], {k: off}]"),
    ],
)
def test_cloud_init_reads_what_the_template_says(value):
    text = cloud_config({"key": typed(value)})
    assert text.startswith("#cloud-config\n")
    assert repr(yaml.safe_load(text)) == repr(yaml.safe_load(f"key: {value}"))


def test_the_text_of_a_cloud_config():
    long, shared = "word " * 40 + "end", ["x"]
    mapping = {"d": Placeholder("<id>"), "c": long, "b": shared, "a": shared}
    mapping |= typed('{e: 0644, f: yes, g: "one\\ntwo\\n"}') | {"h": scalars.Float(1e3, "1e3")}
    assert cloud_config(mapping).splitlines() == [
        *("#cloud-config", "a:", "- x", "b:", "- x", f"c: {long}", "d: <id>", "e: 0644"),
        *("f: true", "g: |", "  one", "  two", "h: 1000.0"),
    ]


def read(text):
    return [
        (each.get_content_type(), each.get_filename(), each.get_payload(decode=True).decode())
        for each in email.message_from_string(text).get_payload()
    ]


@pytest.mark.parametrize(
    ("keys", "kind"),
    [
        ({}, "text/plain"),
        ({"subtype": "x-shellscript", "filename": "a.sh"}, "text/x-shellscript"),
        ({"filename": "cloud-config.yaml"}, "text/cloud-config"),
    ],
)
@pytest.mark.parametrize("config", ["#!/bin/sh\nFrom here\n", "é\n", "", "x" * 2000], ids=len)
def test_a_part(keys, kind, config):
    inner = multipart([Part(config, **keys)])
    assert read(inner) == [(kind, keys.get("filename"), config)]
    outer = multipart([Part("first"), Part(inner, type="multipart"), Part("", type="multipart")])
    assert read(outer) == [("text/plain", None, "first"), *read(inner)]


def test_the_boundary_depends_only_on_the_parts():
    text = multipart([Part("a")])
    assert (
        email.message_from_string(text).get_boundary()
        == "===============f53b7cdbdc175b37bc1e2f992c3d2fab=="
    )
    assert read(multipart([Part(text)])) == [("text/plain", None, text)]


def test_a_part_that_is_not_the_multipart_it_claims_to_be():
    with pytest.raises(ValueError, match="not a multipart MIME message"):
        multipart([Part("#!/bin/sh", type="multipart")])


def test_a_file_name_cannot_add_a_header():
    with pytest.raises(InvalidRequest, match="filename"):
        parse({"config": "", "filename": "a\nContent-Type: b"}, Part)
