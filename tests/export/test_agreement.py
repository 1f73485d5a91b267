"""A file with a right checksum, whose fields disagree with each other."""

import json
from pathlib import Path

import pytest

import unioda
from unioda import InputError
from unioda.export.saving import checksum


def lists(node, path=()):
    """Each list that has items, with its path. Of a list's items, only the first is entered."""
    if isinstance(node, list) and node:
        yield path, node
        yield from lists(node[0], (*path, 0))
    elif isinstance(node, dict):
        for key, value in node.items():
            yield from lists(value, (*path, key))


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("kind", ["ordinal", "flexible", "robust", "tree", "analysis"])
def test_a_list_that_lost_an_item_is_refused_or_harmless(kind, saved_again, anes96, tmp_path):
    source, altered = Path(__file__).parent / f"saved/version-2-{kind}.json", tmp_path / "a.json"
    if saved_again:
        unioda.load(source).save(source := tmp_path / "present.json")
    saved, rows = json.loads(source.read_text()), unioda.read(anes96).head(20)
    unioda.load(source).predict_proba(rows)
    refused = []
    for path, items in list(lists(saved["model"])):
        last = items.pop()
        altered.write_text(json.dumps(saved | {"sha256": checksum(saved["model"])}))
        items.append(last)
        try:
            loaded = unioda.load(altered)
        except InputError:
            refused.append(path)
            continue
        try:
            assert loaded.predict_proba(rows, unseen="null").height == 20
            assert str(loaded)
            assert loaded.to_sql("sqlite")
        except Exception as error:
            pytest.fail(f"Without the last of {path}, the file loads and then raises {error!r}.")
    assert refused
    assert (("regression", "thresholds") in refused) == (kind == "ordinal")
