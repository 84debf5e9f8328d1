"""The experiments of the xWeaver paper (Wang et al., 2018)."""
