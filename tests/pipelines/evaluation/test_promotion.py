import json

import pytest
import torch

from spotting import SpotError
from spotting.models.folder import ModelFolder
from spotting.models.network import load_network, save_network
from spotting.training.run import Run
from spotting_pipelines.evaluation.promotion import promote, roll_back
from spotting_pipelines.tracking import registry, tracking
from spotting_pipelines.tracking.registration import register
from tests import helpers

SHIPPED = ModelFolder.find("glass-fast")


@pytest.fixture(autouse=True)
def _short_general_check(monkeypatch):
    helpers.shorten_the_general_check(monkeypatch)


@pytest.fixture(scope="module")
def data(tmp_path_factory) -> dict[str, str]:
    """Pages of 12 words each: `digits` and `words` have enough to tell by, and `few` has not."""
    folder = tmp_path_factory.mktemp("data")
    for name, pages in (("digits", 5), ("words", 5), ("few", 1)):
        texts = ("472", "9358", "264") if name == "digits" else helpers.WORDS
        page = helpers.sign({(90 + at % 2 * 170, 25 + at // 2 * 40): texts[at % 3] for at in range(12)}, (360, 256), 26)
        helpers.write_signs(folder / name, "train", [page])
        helpers.write_signs(folder / name, "val", [page] * pages)
    return {path.name: str(path) for path in folder.iterdir()}


@pytest.fixture(scope="module")
def digits_only() -> ModelFolder:
    """The shipped model, unable to give anything but digits."""
    network = load_network(SHIPPED)
    with torch.no_grad():
        network.reader.class_output.bias[1:][[not one.isdigit() for one in SHIPPED.config.charset]] = -50
    return save_network(network, SHIPPED.config)


def registered(name, model, data, folder, start=SHIPPED, **changes) -> str:
    run = Run.open(helpers.tiny_recipe(name=name, **changes), [data], start, None, str(folder))
    model.copy_to(run.model)
    run.note(scores={})
    return register(run, tracking.TrackedRun(run))


def test_a_first_promotion_is_gated_and_can_be_forced_and_rolled_back(data, digits_only, tmp_path):
    version = registered("gated", digits_only, data["digits"], tmp_path)
    [forgot] = (refused := promote(version)).trial.objections
    assert "lost general reading" in forgot and refused.trial.rival == SHIPPED.identity
    assert "worse on the data (" in promote(version, data=[data["words"]]).trial.objections[0]
    assert not refused.is_promoted and registry.pinned("models:/gated@candidate") == version
    with pytest.raises(SpotError, match="production"):
        registry.find_version("gated@production")

    assert promote(version, force=True).is_promoted
    tags = registry.find_version("gated@production").tags
    assert forgot in tags["forced.production"] and json.loads(tags["compared.production"])["on_data"]["words"] == 60
    assert roll_back("gated").version == 2 and registry.pinned("models:/gated@candidate") == version
    assert registry.find_model("models:/gated@production").identity == SHIPPED.identity
    with pytest.raises(SpotError, match="no earlier holder"):
        roll_back("gated")


def test_a_specialist_may_forget_but_needs_evidence(data, digits_only, tmp_path):
    version = registered("special", digits_only, data["digits"], tmp_path, specialist=True)
    [objection] = promote(version, data=[data["few"]]).trial.objections
    assert "no evidence" in objection and "on 12 words" in objection
    assert promote(version).is_promoted and "forced.production" not in registry.find_version(version).tags

    successor = registered("special", SHIPPED, data["words"], tmp_path, start=digits_only)
    assert registry.baseline_of(registry.find_version(successor)).identity == digits_only.identity
    done = promote(successor)
    assert (done.is_promoted, done.trial.rival) == (True, "version 1")
    assert roll_back("special").version == 1
