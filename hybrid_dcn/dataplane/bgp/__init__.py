"""The data plane for routers that run their own BGP. `plane` has the theory of operation."""
