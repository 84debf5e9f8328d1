"""Gymnasium environments, which importing this registers under `xweaver/`."""

try:
    import gymnasium
except ImportError:
    raise ImportError("the environments need Gymnasium: pip install 'xweaver[gym]'") from None

from hybrid_dcn.environments.circuits import CircuitsEnv
from hybrid_dcn.environments.vm_moves import VmMovesEnv

__all__ = ["CircuitsEnv", "VmMovesEnv"]

gymnasium.register("xweaver/Circuits-v0", f"{__name__}:CircuitsEnv")
gymnasium.register("xweaver/VmMoves-v0", f"{__name__}:VmMovesEnv")
