"""Plans how a transformer's weights are split over ranks. It fails for one model."""

from dataclasses import dataclass


@dataclass
class Model:
    name: str
    hidden: int
    heads: int
    kv_heads: int

    @property
    def head_dim(self) -> int:
        return self.hidden // self.heads


MODELS = [Model("small", 512, 8, 8), Model("medium", 1024, 16, 4), Model("odd", 960, 15, 5)]


def split(size: int, ranks: int) -> list[int]:
    piece = -(-size // ranks)
    return [max(0, min(piece, size - rank * piece)) for rank in range(ranks)]


def plan(model: Model, ranks: int) -> dict[str, list[int]]:
    widths = {"q": model.heads * model.head_dim, "kv": model.kv_heads * model.head_dim}
    return {name: split(width, ranks) for name, width in widths.items()}


def validate(model: Model, pieces: dict[str, list[int]]) -> None:
    for name, sizes in pieces.items():
        for rank, size in enumerate(sizes):
            if size % model.head_dim:
                raise ValueError(f"{name} on rank {rank} has {size} columns, which splits a head")


def main() -> None:
    for model in MODELS:
        pieces = plan(model, ranks=4)
        print(model.name, pieces)
        validate(model, pieces)


if __name__ == "__main__":
    main()
