"""xWeaver from Python. Each name is imported when first used, so this package loads at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hybrid_dcn.base.errors import InputError, RunError
    from hybrid_dcn.client import Client
    from hybrid_dcn.library import Planned, generate_demand, plan, read_demand, route
    from hybrid_dcn.report.comparison import Comparison, replay
    from hybrid_dcn.runtime.user_planner import Observation
    from topologies import Fabric, FabricError, load_fabric, make_fabric, save_fabric
    from topologies.graphs import from_networkx, to_networkx

__all__ = [
    "Client",
    "Comparison",
    "Fabric",
    "FabricError",
    "InputError",
    "Observation",
    "Planned",
    "RunError",
    "from_networkx",
    "generate_demand",
    "load_fabric",
    "make_fabric",
    "plan",
    "read_demand",
    "replay",
    "route",
    "save_fabric",
    "to_networkx",
]
_HOMES = {
    "hybrid_dcn.client": ("Client",),
    "hybrid_dcn.base.errors": ("InputError", "RunError"),
    "hybrid_dcn.library": ("Planned", "generate_demand", "plan", "read_demand", "route"),
    "hybrid_dcn.report.comparison": ("Comparison", "replay"),
    "hybrid_dcn.runtime.user_planner": ("Observation",),
    "topologies": ("Fabric", "FabricError", "load_fabric", "make_fabric", "save_fabric"),
    "topologies.graphs": ("from_networkx", "to_networkx"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
