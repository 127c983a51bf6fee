"""Which models each of the paper's tables compares."""

from typing import Any, NamedTuple

from lca.evaluation.summary import STOCK
from lca.reproduction import paper
from lca.settings import METHODS, TrainSettings


class Model(NamedTuple):
    """Equal settings are one run, however many tables show it."""

    method: str
    """A training method, `stock`, or the name of a results file."""
    image_size: int
    changes: tuple[tuple[str, Any], ...] = ()

    @property
    def name(self) -> str:
        return "-".join([self.method, f"{self.image_size}px", *(f"{key}={value}" for key, value in self.changes)])


class Study(NamedTuple):
    title: str
    baseline: str
    models: dict[str, Model]
    reported: dict[str, tuple[float, float]]


def study_for(number: str, size: int, dataset: str) -> Study:
    defaults = TrainSettings(clean_weight=METHODS["lca"].clean_weight)

    def ablation(title: str, setting: str, reported: dict[Any, tuple[float, float]], **fixed: Any) -> Study:
        usual = getattr(defaults, setting)
        models = {
            str(value): Model("lca", size, (*fixed.items(), *([] if value == usual else [(setting, value)])))
            for value in reported
        }
        return Study(title, str(usual), models, {str(value): pair for value, pair in reported.items()})

    match number:
        case "2":
            column = dataset if dataset in paper.COMPARISON else "coco"
            models = {method: Model(method, size) for method in (STOCK, "decoder", "lca", "lca+decoder")}
            return Study(f"Table 2: comparison (the paper's on {column})", STOCK, models, paper.COMPARISON[column])
        case "3":
            sizes = [*(side for side in paper.SIZES if side < size), size]
            reported = {str(side): pair for side, pair in paper.SIZES.items()}
            return Study("Table 3: input size", str(size), {str(side): Model("lca", side) for side in sizes}, reported)
        case "4":
            return ablation("Table 4: adapter versions", "adapter", paper.VERSIONS, blocks=paper.COUNTED_BLOCKS)
        case "5":
            return ablation("Table 5: consistency weight", "consistency_weight", paper.CONSISTENCY)
    return ablation("Table 10: clean stream's weight", "clean_weight", paper.BLEND)
