"""Time one case's interventions on a shared context against a plain pass for each.

python scripts/benchmark_steering.py --model ID --context 500
"""

import argparse
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tts.scoring.scorer import Scorer
from tts.steering import steer
from tts.steering.trials import Intervention, try_interventions


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--context", type=int, default=500, help="tokens before the step")
    arguments = parser.parse_args()
    device, dtype = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=dtype).to(device)
    scorer, config = Scorer(model, AutoTokenizer.from_pretrained(arguments.model)), model.config
    context = (scorer.chat.encode("She has 15 + 9 = 24 books.\n") * arguments.context)[: arguments.context]
    step, draft = scorer.chat.encode("\nThen she has 24 - 5 = 19 books."), scorer.probe_ids("19")[1]
    vectors = torch.randn(config.num_hidden_layers, config.hidden_size, generator=torch.Generator().manual_seed(0))
    interventions = [Intervention(layer, vector) for layer, vector in enumerate(vectors)]

    start = time.perf_counter()
    try_interventions(scorer, context, step, interventions, "19")
    shared = time.perf_counter() - start

    ids = torch.tensor([context + step + scorer.cue_ids + draft], device=device)
    start = time.perf_counter()
    for layer, vector in enumerate(vectors):  # the least that a pass for each can cost: it decodes nothing
        with steer(model, vector, layer, range(len(context), len(context) + len(step))):
            model(input_ids=ids, logits_to_keep=len(draft) + 1).logits.argmax(dim=-1).tolist()
    separate = time.perf_counter() - start
    print(
        f"{len(vectors)} interventions: {shared:.1f} s shared, {separate:.1f} s separately ({separate / shared:.1f}x)"
    )


if __name__ == "__main__":
    main()
