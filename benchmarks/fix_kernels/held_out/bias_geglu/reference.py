import torch


def geglu(x, bias):
    gate, up = (x + bias).chunk(2, -1)
    return gate * torch.sigmoid(1.702 * gate) * up
