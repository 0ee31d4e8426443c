import torch.nn.functional as F


def cross_entropy(logits, labels, smoothing):
    return F.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)
