"""The fabric: switches, fixed links and optical wiring, and the file that describes them."""

from topologies.fabric import (
    Conflict,
    Control,
    Fabric,
    FabricError,
    Fibres,
    Link,
    Ocs,
    Port,
    Rack,
    Switch,
)
from topologies.file import demo_fabric, load_fabric, make_fabric, save_fabric

__all__ = [
    "Conflict",
    "Control",
    "Fabric",
    "FabricError",
    "Fibres",
    "Link",
    "Ocs",
    "Port",
    "Rack",
    "Switch",
    "demo_fabric",
    "load_fabric",
    "make_fabric",
    "save_fabric",
]
