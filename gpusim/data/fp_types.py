"""Fingerprint types: what the `type` of an FPS header means, and the recipe that makes such fingerprints.

A type is a family and its settings, such as "RDKit-Morgan/1 radius=2 fpSize=2048". The names are chemfp's, so that
its files compare with ours. Its versions spell and order the settings differently, and leave out usual values.
"""

import operator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

MAX_BITS, MAX_RADIUS, MAX_SETTING = 1 << 20, 100, 30
USUAL_BITS = 2048
MACCS_BITS = 167  # RDKit leaves bit 0 unused, and chemfp drops it


class _Family(NamedTuple):
    name: str
    versions: tuple[str, ...]  # those that give the same bits; we write the first
    usual: dict[str, int]  # the defaults, named as RDKit's generator takes them (except useFeatures)
    written: str  # the settings that gpusim always writes, in order, as this version names them


_FAMILIES = {
    "morgan": _Family(
        "RDKit-Morgan",
        ("1", "2"),
        {"radius": 2, "useFeatures": 0, "includeChirality": 0, "useBondTypes": 1, "countSimulation": 0},
        "radius fpSize useFeatures useChirality useBondTypes",
    ),
    "path": _Family(
        "RDKit-Fingerprint",
        ("2",),
        {"minPath": 1, "maxPath": 7, "numBitsPerFeature": 2, "useHs": 1, "branchedPaths": 1, "useBondOrder": 1},
        "minPath maxPath fpSize nBitsPerHash useHs",
    ),
    "maccs": _Family("RDKit-MACCS", (), {}, ""),
    "atom_pair": _Family(
        "RDKit-AtomPair",
        ("2",),
        {"minDistance": 1, "maxDistance": 30, "includeChirality": 0},
        "fpSize minLength maxLength",
    ),
    "torsion": _Family("RDKit-Torsion", ("2",), {"torsionAtomCount": 4, "includeChirality": 0}, "fpSize targetSize"),
}
_OLDER_NAMES = {
    "useChirality": "includeChirality",
    "nBitsPerHash": "numBitsPerFeature",
    "minLength": "minDistance",
    "maxLength": "maxDistance",
    "targetSize": "torsionAtomCount",
}
_MACCS_TYPES = {MACCS_BITS: "RDKit-MACCS167", MACCS_BITS - 1: "RDKit-MACCS166/2"}
KINDS = tuple(_FAMILIES)


@dataclass(frozen=True)
class Recipe:
    """How to make a fingerprint. Two recipes are equal if they make the same one."""

    kind: str = "morgan"
    n_bits: int = USUAL_BITS  # 0 for unfolded counts
    counts: bool = False
    unusual: frozenset[tuple[str, int]] = frozenset()  # the settings that differ from the family's usual ones

    @classmethod
    def of(cls, fingerprint: str = "morgan", *options: Any, **named: Any) -> "Recipe":
        """The recipe for a user's options, those of `with_options`, which are checked."""
        if fingerprint not in KINDS:
            raise ValueError(f"fingerprint must be one of {', '.join(KINDS)}, not {fingerprint!r}")
        recipe = cls(fingerprint, MACCS_BITS if fingerprint == "maccs" else USUAL_BITS)
        return recipe.with_options(*options, **named)

    def with_options(
        self,
        bits: int | None = None,
        radius: int | None = None,
        counts: bool = False,
        chirality: bool = False,
        features: bool = False,
    ) -> "Recipe":
        """This recipe, changed by those options that are given."""
        if self.kind == "maccs" and (bits is not None or counts):
            raise ValueError(f"MACCS keys are always {MACCS_BITS} bits; leave out {'counts' if counts else 'bits'}")
        counts, n_bits = bool(counts) or self.counts, self.n_bits if bits is None else operator.index(bits)
        if not (0 if counts else 1) <= n_bits <= MAX_BITS:
            raise ValueError(f"bits must be from 1 to {MAX_BITS:,}, or with counts 0 for unfolded, not {bits}")
        if radius is not None and not 0 <= operator.index(radius) <= MAX_RADIUS:
            raise ValueError(f"radius must be from 0 to {MAX_RADIUS}, not {radius}")
        settings = self.settings
        for option, key, value in (
            ("radius", "radius", radius),
            ("chirality", "includeChirality", 1 if chirality else None),
            ("features", "useFeatures", 1 if features else None),
        ):
            if value is not None and key not in settings:
                kinds = ", ".join(kind for kind, family in _FAMILIES.items() if key in family.usual)
                raise ValueError(f"{option} applies only to {kinds} fingerprints; leave it out for {self.kind}")
            settings |= {} if value is None else {key: int(value)}
        recipe = replace(self, n_bits=n_bits, counts=counts)._with_settings(settings)
        if not recipe._can_fold():
            raise ValueError(f"bits must be at least 5 for {self.kind} fingerprints, which use 4 bits for each feature")
        return recipe

    def _with_settings(self, settings: dict[str, int]) -> "Recipe":
        return replace(self, unusual=frozenset(settings.items() - _FAMILIES[self.kind].usual.items()))

    def _can_fold(self) -> bool:
        simulates_counts = self.kind in ("atom_pair", "torsion") or self.settings.get("countSimulation")
        return self.counts or self.n_bits > (4 if simulates_counts else 0)

    @property
    def settings(self) -> dict[str, int]:
        return _FAMILIES[self.kind].usual | dict(self.unusual)

    @property
    def fp_type(self) -> str:
        if self.kind == "maccs":
            return _MACCS_TYPES[self.n_bits]
        family, values = _FAMILIES[self.kind], self.settings | {"fpSize": self.n_bits}
        names = {_OLDER_NAMES.get(name, name): name for name in family.written.split()}
        names |= {key: key for key, _ in sorted(self.unusual) if key not in names}
        settings = [f"{name}={values[key]}" for key, name in names.items() if key != "fpSize" or self.n_bits]
        return " ".join([f"{family.name}{'Count' * self.counts}/{family.versions[0]}", *settings])


@lru_cache(maxsize=64)
def recipe_of(fp_type: str) -> Recipe | None:
    """The recipe that a type describes, or None if any part of the type is unknown to us."""
    title, *words = fp_type.split() or [""]
    if not words and (widths := [n_bits for n_bits, name in _MACCS_TYPES.items() if name == title]):
        return Recipe("maccs", widths[0])
    name, _, version = title.partition("/")
    counts, pairs = name.endswith("Count"), [word.partition("=") for word in words]
    kind = next((kind for kind, family in _FAMILIES.items() if family.name == name.removesuffix("Count")), None)
    if kind is None or version not in _FAMILIES[kind].versions:
        return None
    if not all(value.isdecimal() and len(value) < 9 for _, _, value in pairs):
        return None
    settings = {_OLDER_NAMES.get(key, key): int(value) for key, _, value in pairs}
    n_bits = settings.pop("fpSize", 0 if counts else USUAL_BITS)
    # Versions differ in their usual radius. The bounds keep a damaged header from stalling RDKit.
    if (kind == "morgan" and "radius" not in settings) or not settings.keys() <= _FAMILIES[kind].usual.keys():
        return None
    if n_bits > MAX_BITS or any(v > (MAX_RADIUS if key == "radius" else MAX_SETTING) for key, v in settings.items()):
        return None
    recipe = Recipe(kind, n_bits, counts)._with_settings(settings)
    return recipe if recipe._can_fold() else None


def require_one_type(a: str | None, b: str | None, names: tuple[str, str]) -> None:
    """Raise an error if both fingerprint types are known, and describe different fingerprints."""
    if a and b and a != b and (recipe_of(a) or sorted(a.split())) != (recipe_of(b) or sorted(b.split())):
        raise ValueError(f"{names[0]} has fingerprint type {a!r} and {names[1]} has {b!r}; make both the same way")
