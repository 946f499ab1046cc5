import subprocess
import sys

import pytest
import torch

from spotting import SpotError
from spotting.inference.devices import chosen_device
from tests.helpers import environment


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine whose GPU does not work")
def test_a_gpu_that_pytorch_cannot_use_gives_the_cpu_and_the_reason(tmp_path):
    (tmp_path / "nvidia-smi").touch(0o755)
    program = "from spotting.inference.devices import chosen_device; print(chosen_device())"
    done = subprocess.run([sys.executable, "-c", program], env=environment(PATH=tmp_path), capture_output=True)
    assert (done.stdout, done.stderr) == (b"cpu\n", b"The GPU is left unused: PyTorch finds no GPU\n")
    with pytest.raises(SpotError, match="'cuda:1': PyTorch finds no GPU"):
        chosen_device("cuda:1")
