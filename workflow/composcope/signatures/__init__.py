"""Signatures, from "Simple mechanisms for representing, indexing and manipulating concepts".

A concept is the set of polynomials that vanish on its points. The scikit-learn estimators are in
`composcope.signatures.estimators`.
"""

from composcope.signatures.attention import AttentionStack
from composcope.signatures.dictionary import Dictionary, discover
from composcope.signatures.hierarchy import Family
from composcope.signatures.moments import monomials
from composcope.signatures.signature import Signature, atoms

__all__ = ["AttentionStack", "Dictionary", "Family", "Signature", "atoms", "discover", "monomials"]
