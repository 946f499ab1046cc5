import pytest
import torch

from spotting import SpotError
from spotting.inference.devices import chosen_device


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine whose GPU does not work")
def test_a_gpu_that_pytorch_cannot_use_gives_the_cpu_and_the_reason(tmp_path, monkeypatch, caplog):
    (tmp_path / "nvidia-smi").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert chosen_device() == "cpu"
    assert caplog.messages == ["The GPU is left unused: PyTorch finds no GPU"]
    with pytest.raises(SpotError, match="'cuda:1': PyTorch finds no GPU"):
        chosen_device("cuda:1")
