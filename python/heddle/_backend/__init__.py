"""The torch.distributed backend. Transport, reductions and matching are in heddle/launch/board."""
