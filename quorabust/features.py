"""The control's five pair features."""

from quorabust.kinds.pairs.five_features import PairFeatureBuilder

__all__ = ["PairFeatureBuilder"]
