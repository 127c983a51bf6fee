"""Which settings a method does not read. They are refused if given, and a resumed run need not repeat them."""

from lca.modeling.additions.catalogue import ADDITIONS
from lca.settings import TrainSettings


def unused_settings(settings: TrainSettings) -> list[str]:
    """The fields that have no effect under its method."""
    method = settings.method_spec
    used = {field for name in method.additions for field in ADDITIONS[name].setting_names}
    optional = dict.fromkeys(field for addition in ADDITIONS.values() for field in addition.setting_names)
    unused = [field for field in optional if field not in used]
    if method.detects:
        return [*unused, "protocol", "image_size", "instances", "consistency_weight", "distillation_weight"]
    return [*unused, "detector_size", "detector_lr", "consistency_weight" if method.distils else "distillation_weight"]
