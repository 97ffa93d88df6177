"""Mask-predict for one sentence, written down as section 3 of the paper gives it."""

import math

import torch


@torch.no_grad()
def mask_predict(model, source, *, passes, candidates, banned, eos):
    """(tokens, mean log-probability) of each candidate, best first. `passes` maps N to T."""
    mask = model.decoder.settings.mask

    def run_model(target):
        return model(torch.tensor([source]), torch.tensor([len(source)]), torch.tensor([target]))

    length_scores = run_model([mask]).length_log_probs[0].tolist()
    lengths = sorted(range(2, len(length_scores)), key=lambda n: -length_scores[n])[:candidates]

    results = []
    for n in lengths:
        tokens, scores, total = [mask] * n, [0.0] * n, passes(n)
        for t in range(total):
            count = max(1, n * (total - t) // total)
            chosen = sorted(sorted(range(n), key=lambda i: scores[i])[:count])
            for i in chosen:
                tokens[i] = mask
            distributions = run_model(tokens).logits.log_softmax(dim=1).tolist()
            for i, distribution in zip(chosen, distributions, strict=True):
                # The output has at least one word, which is --min-len's default.
                for word in [*banned, eos] if i == 0 else banned:
                    distribution[word] = -math.inf
                scores[i] = max(distribution)
                tokens[i] = distribution.index(scores[i])
        results.append((tokens, sum(scores) / n))
    return sorted(results, key=lambda result: -result[1])
