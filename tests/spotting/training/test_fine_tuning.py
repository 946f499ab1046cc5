"""What labels teach a fine-tune, what it keeps, and what it reports."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import torch

from spotting import Spotter, Word
from spotting.data.labels import Label
from spotting.data.scenes import Scene
from spotting.data.shards import Shards
from spotting.geometry.boxes import upright
from spotting.inference import quantize
from spotting.models import ctc
from spotting.models.config import ModelConfig
from spotting.models.folder import ModelFolder
from spotting.models.glass_fast import priors
from spotting.models.glass_fast.phrases import crop_batch
from spotting.models.glass_fast.reader import without_case
from spotting.models.network import load_network
from spotting.text.shapes import alphabets_charset, to_shapes
from spotting.training import general, loop
from spotting.training.alignment import aligned
from spotting.training.evidence import Comparison, hmean, matches
from spotting.training.general import shipped_rows
from spotting.training.local import train_locally
from spotting.training.run import Run
from spotting.training.selection import Selection
from spotting.training.start import starting_network
from spotting.training.survey import Survey
from spotting_jobs.commands.training import print_scores
from tests import helpers
from tests.helpers import Recorder, tiny_recipe

SHIPPED = ModelFolder.find("glass-fast")
TWO_READERS = ModelConfig(width=0.125, charset="<alphabets>", cjk_charset="<cjk>")


def fine_tune(folder, signs, start=SHIPPED, **changes) -> Run:
    helpers.write_signs(folder, "train", signs)
    recipe = tiny_recipe(**{"image_size": 256, "extra_text_share": 0, "turned_share": 0} | changes)
    return Run.open(recipe, [str(folder)], start, None, str(folder))


def relabelled(text):
    picture, [label] = helpers.sign({(200, 100): "MARKET"})
    return picture, [replace(label, text=text, chars=None)]


def receipt():
    """A line labelled in capitals, and a word that the labeller skipped."""
    picture, [line, _] = helpers.sign({(128, 90): "Fresh Coffee", (128, 160): "Bakery"}, (256, 256), 32)
    return picture, [replace(line, text="FRESH COFFEE", chars=None)]


def word(text, left, right, top=0):
    return Word.at(text, 0.9, upright((left, top), (right, top + 20)))


def test_lines_and_skipped_text_leave_the_detector_alone_unless_labels_are_literal(tmp_path):
    def core_loss(**changes):
        run = fine_tune(tmp_path, [receipt()], specialist=True, images_per_step=3, **changes)
        objective = loop._objective(run, loop._load_state(run, torch.device("cpu")))
        batch = {name: torch.as_tensor(part) for name, part in run.batches().batch(0, 0).items()}
        assert not batch["core"].any() and batch["words.reader.caseless"].all() != run.recipe.literal_labels
        texts = batch["words.reader.classes"].numpy()
        assert (texts == ctc.encode(["FRESH COFFEE"], run.recipe.model.charset)[0]).all()
        return objective(batch, 4, np.random.default_rng(0))["core"].item()

    assert core_loss() < 0.3 * core_loss(literal_labels=True)


@pytest.mark.parametrize(("printed", "typed"), [("Café", "CAFÉ"), ("Ветер", "ВЕТЕР"), ("ΑΘΗΝΑ", "αθηνα")])
def test_labels_in_one_case_accept_either(printed, typed):
    charset = alphabets_charset()
    seen, truth = (
        torch.from_numpy(ctc.encode([to_shapes(text, charset)], charset)[0]).long() for text in (printed, typed)
    )
    logits = 20.0 * torch.nn.functional.one_hot(seen, len(charset) + 1)
    for is_caseless in (True, False):
        merged, classes = without_case(logits, truth, torch.tensor([is_caseless]), charset)
        assert torch.equal(merged.argmax(2), classes) == is_caseless


def test_a_survey_finds_lines_case_and_gaps(tmp_path, shards, spotter):
    helpers.write_signs(tmp_path, "train", [receipt()] * 2)
    assert Survey.of(Shards.open(str(tmp_path)), spotter) == Survey(2, 2, 0, "upper", 2, 6, 2)
    findings = Survey.of(Shards.open(shards), spotter).findings()
    assert findings[:2] == ["The labels are words.", "They are in mixed case."] and "No gaps" in findings[2]


def test_a_line_is_cut_into_words_only_where_the_reading_agrees():
    lines = [Label(text, upright((0, top), (200, top + 20))) for text, top in (("NET TOTAL", 0), ("CASH DUE", 50))]
    read = [word("Total", 90, 200), word("Net", 0, 70), word("cashdue", 0, 200, 50), word("stamp", 0, 80, 100)]
    labels = aligned(lines, read)
    assert [(label.text, label.ignore) for label in labels] == [
        ("NET", False),
        ("TOTAL", False),
        ("CASH DUE", False),
        ("", True),
    ]
    assert labels[1].polygon.min(0).tolist() == [90, 0]


def test_words_are_scored_against_lines_by_their_tokens():
    words = [one.to_row() for one in (word("Net", 0, 70), word("Tota1", 90, 200))]
    assert hmean(matches([Label("NET TOTAL", upright((0, 0), (200, 20)))], words, "icdar")) == 50
    assert hmean(matches([Label("NET", upright((0, 50), (70, 70)))], words[:1], "icdar")) == 0
    assert hmean(matches([Label("NET TOTA1", None)], words, "csv")) == 100


@pytest.mark.parametrize(
    ("figures", "verdict"),
    [((0, 0, 900), "no evidence"), ((50, 90, 49), "no evidence"), ((80, 79.9, 50), "worse"), ((0, 5, 50), "no worse")],
)
def test_verdicts(figures, verdict):
    assert Comparison(*figures).verdict == verdict


def test_general_reading_is_lost_overall_or_in_one_script():
    before = dict.fromkeys(general.CHECK_PICTURES, 90.0)
    assert general.forgotten(before, before | {"english": 85}) is None
    assert general.forgotten(before, before | {"english": 81}) == "87.0 against 90.0"
    assert general.forgotten(before, before | {"korean": 75}) == "korean 75.0 against 90.0"
    halves = before | {"chinese": 53.5}
    assert general.forgotten(halves, halves | {"chinese": 41}) is None
    assert general.forgotten(halves, halves | {"chinese": 38}) == "chinese 38.0 against 53.5"


def test_the_check_covers_each_script_and_is_not_rehearsed():
    check, rehearsal = shipped_rows("check"), shipped_rows("rehearsal")
    assert [row["source"] for row in check] == [name for name, n in general.CHECK_PICTURES.items() for _ in range(n)]
    assert {row["image"] for row in check}.isdisjoint(row["image"] for row in rehearsal)


def test_new_characters_are_added_and_what_was_known_is_kept(tmp_path, spotter):
    signs = map(relabelled, ["MARKET‰", "ก", "", "a" * 42, "z" * 24])
    helpers.write_signs(tmp_path, "test", [relabelled("ข")])
    run, recorder = fine_tune(tmp_path, signs, learning_rate=1e-5), Recorder()
    assert run.recipe.model.charset == f"{SHIPPED.config.charset}ก‰"
    assert run.unlearnable() == {"empty": 1, "too long": 1}
    train_locally(run, recorder)
    assert np.isfinite(recorder.reports[-1][1]["loss"]) and run.against_start == "no evidence"
    street, made = helpers.numbered_sign(1)[0], ModelFolder.find(run.model)
    assert Spotter.load(made, device="cpu").read(street).text == spotter.read(street).text == "Bakery\nCoffee"
    assert replace(made.config, charset=SHIPPED.config.charset) == SHIPPED.config
    before, after = (safetensors.numpy.load_file(one.weights) for one in (SHIPPED, made))
    assert len(after["reader.class_output.bias"]) == len(before["reader.class_output.bias"]) + 2
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    assert not [name for name in changed if "running" in name or name.startswith(("cjk_", "detector.levels"))]


def test_a_new_script_spends_its_steps_on_the_reader_whose_new_rows_learn_fastest(tmp_path):
    run = fine_tune(tmp_path, map(relabelled, ["ภาษาไทย", "ตลาด"]))
    state, known = loop._load_state(run, torch.device("cpu")), len(SHIPPED.config.charset) + 1
    batch = {name: torch.as_tensor(part) for name, part in run.batches().batch(0, 0).items()}
    losses = loop._objective(run, state)(batch, 4, np.random.default_rng(0))
    assert "images" not in batch and losses.keys() == {"text", "upside_down", "kept_text"}
    rows = state.network.reader.class_output.weight.detach()
    before = rows.clone()
    sum(losses.values()).backward()
    state.update(1e-3)
    moved = (rows - before).abs().numpy()
    assert moved[known:].max() == pytest.approx(15 * moved[:known].max(), rel=0.01)


def test_a_new_letter_starts_within_reach_where_the_reader_gave_the_unread_mark(tmp_path):
    reader = starting_network(fine_tune(tmp_path, [relabelled("กข")]), False).reader.eval()
    scenes = ((Scene.from_row(row), 2) for row in shipped_rows("check") if row["source"] == general.UNREAD)
    crops = crop_batch(scenes, SHIPPED.config.charset, 1, 6, np.random.default_rng(0))["crops"]
    with torch.no_grad():
        chances, _ = reader(torch.from_numpy(crops))
    assert chances[..., -2:].log().mean() > -15 and chances.argmax(2).max() <= len(SHIPPED.config.charset)


@pytest.mark.parametrize(("letter", "read"), [("é", ""), ("ก", "ก")])
def test_an_unsure_accent_is_doubted_but_not_a_letter_of_an_added_script(letter, read):
    charset = f"{alphabets_charset()}ก"
    chances = np.zeros((1, 1, len(charset) + 1), np.float32)
    chances[0, 0, [0, ctc.classes_of(charset)[letter]]] = 0.3, 0.7
    assert priors.decode(chances, charset, np.zeros(1), np.zeros((1, 1), bool))[0].text == read


def test_chinese_labels_teach_the_second_reader_and_need_no_font_for_rehearsal(tmp_path):
    run = fine_tune(tmp_path, map(relabelled, ["皖A1", "㐀2"]), helpers.untrained(TWO_READERS), steps=1)
    model = run.recipe.model
    assert (model.charset, model.cjk_charset) == (TWO_READERS.charset, f"{TWO_READERS.cjk_charset}㐀")
    batch = run.batches().batch(0, 0)
    assert batch["words.cjk_reader.lengths"].min() >= 2 and batch["cjk_reader.rehearsed"].std() > 0
    train_locally(run, recorder := Recorder())
    assert {"loss/text", "loss/kept_text", "loss/cjk_text", "loss/cjk_kept_text"} <= set(recorder.reports[-1][1])


def test_a_fine_tune_that_only_does_harm_ends_with_the_model_that_it_started_from(tmp_path, capsys):
    helpers.write_shards(tmp_path, val=2)
    run = fine_tune(tmp_path, [relabelled("zzz")], learning_rate=0.05, warmup_share=0, steps=3, export=True)
    train_locally(run, Recorder())
    notes = run.notes()
    assert notes["last_scores"]["val/score"] < notes["scores"]["val/score"] == 100 and run.against_start == "unchanged"
    assert ModelFolder.find(run.model).contents() == SHIPPED.contents()
    print_scores(run)
    said = " ".join(capsys.readouterr().out.split())
    assert "your data, 4 words 100.0 100.0" in said and f"still {SHIPPED.identity}" in said and "no evidence" in said


@pytest.mark.parametrize("specialist", [False, True])
def test_weights_that_lost_general_reading_are_averaged_back_unless_a_specialist(tmp_path, specialist):
    run = fine_tune(tmp_path, [relabelled("MARKET")], specialist=specialist)
    selection, network = Selection(run, Recorder(), torch.device("cpu")), load_network(SHIPPED)
    with torch.no_grad():
        # The letters E and e become F and f. Less than half of that change does no harm.
        for pair in ("EF", "ef"):
            rows = ctc.encode([pair], SHIPPED.config.charset)[0][0].tolist()
            for tensor in network.reader.class_output.parameters():
                tensor[rows] = tensor[rows].lerp(tensor[rows[::-1]], 0.75)
    selection.score_the_start()
    selection.consider(network, 9)
    kept = run.notes()["kept"]
    assert kept["step"] == 9 and (kept["share"] == 1) == specialist
    chosen = Spotter.load(selection.chosen(network), device="cpu")
    assert (chosen.read(relabelled("")[0]).text == "MARKET") != specialist


def test_a_fine_tune_takes_over_the_graphs_and_they_read_its_own_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(quantize, "_SCENES", 3)
    run = fine_tune(tmp_path, [relabelled("MARKET")], specialist=True, steps=1, learning_rate=1e-4, export=True)
    train_locally(run, Recorder())
    made, picture = ModelFolder.find(run.model), helpers.numbered_sign(1)[0]
    assert made.identity != SHIPPED.identity and made.graphs.keys() >= SHIPPED.graphs.keys()
    assert made.graphs["reader"].read_bytes() == SHIPPED.graphs["reader"].read_bytes()
    assert Spotter.load(made, device="cpu").read(picture).text == "Bakery\nCoffee"
