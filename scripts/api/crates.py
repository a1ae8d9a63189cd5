"""Rustdoc's JSON for `ringfab` and its sibling crates, with references followed from one crate into another."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = Any


@dataclass(frozen=True)
class Item:
    """An item that one of our crates defines."""

    crate: "Crate"
    id: int

    @property
    def json(self) -> Json:
        return self.crate.index[str(self.id)]

    @property
    def name(self) -> str:
        return str(self.json["name"])

    @property
    def kind(self) -> str:
        return str(next(iter(self.json["inner"])))

    @property
    def inner(self) -> Json:
        return self.json["inner"][self.kind]

    def children(self, ids: list[int | None]) -> list["Item"]:
        """Those of `ids` that are public."""
        return [Item(self.crate, id) for id in ids if id is not None and str(id) in self.crate.index]


class Crate:
    def __init__(self, file: Path, family: dict[str, "Crate"]) -> None:
        document = json.loads(file.read_text())
        self.index: Json = document["index"]
        self.paths: Json = document["paths"]
        self.root = Item(self, document["root"])
        self.family = family
        self.defined = {(*at["path"], at["kind"]): int(id) for id, at in self.paths.items() if at["crate_id"] == 0}

    def find(self, id: int) -> Item | str:
        """The item, or only its path if it is not ours or rustdoc left it out."""
        if self.index.get(str(id), {}).get("crate_id") == 0:
            return Item(self, id)
        at = self.paths.get(str(id))
        if at is None:
            return "(hidden)"
        home = self.family.get(at["path"][0])
        there = home.defined.get((*at["path"], at["kind"])) if home else None
        if home and there is not None and str(there) in home.index:
            return Item(home, there)
        return "::".join(at["path"])

    def impls(self) -> Iterator[Item]:
        for item in self.index.values():
            if item["crate_id"] == 0 and "impl" in item["inner"]:
                yield Item(self, item["id"])


def load(directory: Path) -> dict[str, Crate]:
    family: dict[str, Crate] = {}
    for file in sorted(directory.glob("ringfab*.json")):
        family[file.stem] = Crate(file, family)
    return family


def unalias(item: Item | str) -> Item | str:
    """Sees through `type Old<T> = New<T>`, which is as good as a re-export."""
    if isinstance(item, str) or item.kind != "type_alias" or "resolved_path" not in item.inner["type"]:
        return item
    path = item.inner["type"]["resolved_path"]
    given = path["args"]["angle_bracketed"]["args"] if path["args"] else []
    passed = [argument.get("lifetime") or argument.get("type", {}).get("generic") for argument in given]
    is_plain = passed == [parameter["name"] for parameter in item.inner["generics"]["params"]]
    return unalias(item.crate.find(path["id"])) if is_plain else item


def exports(module: Item, path: str) -> Iterator[tuple[str, Item | str]]:
    """Every path by which a user can name something in `module`."""
    for child in module.children(module.inner["items"]):
        name, target = child.name, unalias(child)
        if child.kind == "use":
            name, target = child.inner["name"], unalias(module.crate.find(child.inner["id"]))
            if child.inner["is_glob"] and isinstance(target, Item):
                yield from exports(target, path)
                continue
        yield f"{path}::{name}", target
        if isinstance(target, Item) and target.kind == "module":
            yield from exports(target, f"{path}::{name}")
