import os
import platform
import subprocess
import sys

import pytest
import torch
from peft import PeftModel

from tests.runs import run_here, stages
from tests.tiny import tiny_model
from train.models.int8 import quantize
from train.reporting.records import load_records
from train.store.files import read_json, read_jsonl

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the int8 kernels are oneDNN's for x86")


class Layer(torch.nn.Sequential):
    def get_output_embeddings(self):
        return None


def error(ours, exact):
    return ((ours.float() - exact).norm() / exact.norm()).item()


@pytest.mark.parametrize(("rows", "width"), [(1, 64), (7, 96), (300, 576)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_products_and_gradients_are_near_exact_even_with_an_outlier_channel(rows, width, dtype):
    torch.manual_seed(0)
    layer, inputs, gradient = Layer(torch.nn.Linear(width, 320)), torch.randn(rows, width), torch.randn(rows, 320)
    inputs[:, 3] *= 100
    exact, exact_gradient = layer(inputs).detach(), gradient @ layer[0].weight.detach()
    quantize(layer.to(dtype), trainable=True)
    inputs = inputs.to(dtype).requires_grad_()
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):  # as in a trainer
        outputs = layer(inputs)
    outputs.backward(gradient.to(dtype))
    assert max(error(outputs.detach(), exact), error(inputs.grad, exact_gradient)) < 0.02


def test_large_products_are_not_clipped_on_a_processor_without_vnni():
    # One channel rotates into 64 equal values, the worst case for a 16-bit sum.
    code = (
        "import torch; from train.models.int8 import Int8Matrix; one = torch.eye(64)[:1]; "
        "print(Int8Matrix(one.expand(64, -1))(one).mean().item())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"})
    assert float(printed) == pytest.approx(1, abs=1e-4)


def test_a_quantised_run_says_so_and_its_adapter_works_on_the_plain_weights(finished, out):
    [plain] = stages(out, "sft")
    adapter = run_here(*finished, "model.quantize=int8", "sft.learning_rate=1e-2")["adapter"]
    assert (
        sorted(str(record.conditions.get("model.quantize")) for record in load_records(out))
        == ["None"] * 2 + ["int8"] * 2
    )
    assert len({read_json(folder / "training.json")["parameters"] for folder in (plain, adapter.parent)}) == 1
    losses = [read_jsonl(folder / "log.jsonl")[0]["loss"] for folder in (plain, adapter.parent)]
    assert losses[1] == pytest.approx(losses[0], abs=0.1)
    ids = torch.tensor([read_jsonl(stages(out, "dataset")[0] / "rows.jsonl")[0]["input_ids"]])
    base, tuned = (
        model(ids, labels=ids).loss for model in (tiny_model(), PeftModel.from_pretrained(tiny_model(), adapter))
    )
    assert tuned < base - 0.1
