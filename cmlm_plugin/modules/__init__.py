"""The network, in plain torch.

Shapes: B sentences, C candidates a sentence, S source tokens, N target tokens, M predicted
tokens, D model width, H heads, V words. Padding is always on the right. Between the embeddings
and the last norm, a batch is one flat run of tokens, which a `Layout` divides into rows.
"""
