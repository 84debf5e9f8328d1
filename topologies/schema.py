"""A JSON Schema of the fabric file, for editors. `load_fabric` checks far more."""

from __future__ import annotations

from topologies.fabric import MAX_RACKS, Fabric
from topologies.generators import ShortForm, Spec

MEANINGS = {
    "name": "Tells this fabric's stored state from another's.",
    "mode": "observe only advises, approve waits for you, auto moves the optics itself.",
    "racks": "A count, a list of names, or each rack's dpid, subnet and host_ports.",
    "switches": "The switches above the racks.",
    "links": "The fixed links, port to port.",
    "ocs": "The optical switches, each with the only ports that xWeaver may touch.",
    "conflicts": "Limits on circuits that cannot all be lit at once.",
    "gateways": "Routers that take traffic for addresses outside the fabric.",
    "routes": "Prefixes that lie behind hosts, such as Kubernetes pod subnets.",
    "bindings": "Addresses that are accepted only on the host ports named.",
    "joined_vlans": "Groups of VLANs that may reach each other; 0 is the untagged one.",
    "dhcp_servers": "Servers to which DHCP requests from other racks are relayed.",
    "mtu": "The hosts' MTU. `xweaver doctor` tests every link for it.",
    "dataplane": "How traffic is steered: by OpenFlow, or by routes sent to routers that run BGP.",
    "bgp": "With `dataplane: bgp`: the controller's addresses, and each rack's router.",
    "fixed": "Generates the fixed links: a fat-tree, a leaf-spine or a ring.",
    "optical": "Generates one optical switch, with this many ports for each rack.",
    "hosts": "Host ports on each generated rack.",
    "max_buckets": "The most buckets in a select group, for switches that do not say.",
    "control": "How the controller plans and how fast it may change things.",
    "telemetry": "VM telemetry and forecasts; {} turns it on.",
}


def fabric_schema() -> Spec:
    schema, short = Fabric.model_json_schema(), ShortForm.model_json_schema()
    keys = schema["properties"] = short["properties"] | schema["properties"]
    types = schema["$defs"] = schema["$defs"] | short["$defs"]
    # The rest is what the file may spell more freely than the model keeps it.
    word = {"type": ["string", "number"]}
    count = {"type": "integer", "minimum": 2, "maximum": MAX_RACKS}
    keys["racks"] = {"anyOf": [count, {"type": "array", "items": word}, keys["racks"]]}
    types["Port"] = {"type": "string", "pattern": r"^.+:\s*[0-9]+$", "examples": ["left:49"]}
    types["Ocs"]["properties"]["ports"].pop("propertyNames", None)
    for switch in ("Rack", "Switch"):
        types[switch]["properties"]["dpid"] = {"type": ["integer", "string", "null"]}
    types["Subnet"] = {"anyOf": [{"type": "string"}, types["Subnet"]]}
    one_or_more = {"type": ["string", "array"], "items": {"type": "string"}}
    types["Route"]["properties"]["via"] = keys["bindings"]["additionalProperties"] = one_or_more
    types["Bgp"]["properties"]["controllers"] = one_or_more
    fibres = types["Fibres"]
    fibres["properties"] |= dict.fromkeys(("tx", "rx", "port"), word)
    fibres["oneOf"] = [{"required": fibres.pop("required")}, {"required": ["port"]}]
    types["Fibres"] = {"anyOf": [word, fibres]}
    for key, meaning in MEANINGS.items():
        keys[key] |= {"description": meaning}
    heading = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return heading | schema | {"title": "xWeaver fabric", "description": "A fabric file."}
